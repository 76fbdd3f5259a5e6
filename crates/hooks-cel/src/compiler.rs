//! Checks the names and the depth of a syntax tree, inserts the calls to the [meter](crate::meter),
//! and finds the parts of the payload that the expression reads.

use std::mem;

use cel::IdedExpr;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators,
};
use hooks_core::{CompiledFilter, Event, InvalidInput};

use crate::environment::{ARITHMETIC, EVENT_TYPE, FUNCTIONS, METHODS, PAYLOAD, TOPICS, TYPE_NAMES};
use crate::meter::{ITERATE_FUNCTION, READ_FUNCTION, count_text_steps};
use crate::payload::PayloadRead;
use crate::syntax::{MAX_DEPTH, create_depth_error, create_error, find_name, parse_expression};

/// The variable in which a macro accumulates its result. No expression can spell its name.
const ACCUMULATOR: &str = "@result";
/// In a debug build the evaluator takes 40 KiB of stack for each level. A deeper expression has no
/// estimate, so that a dispatcher evaluates it on a thread whose stack is empty.
const MAX_ESTIMATED_DEPTH: usize = 12;

/// An expression that is ready to evaluate.
pub(crate) struct Program {
    pub(crate) source: Box<str>,
    pub(crate) tree: IdedExpr,
    pub(crate) payload_reads: Vec<PayloadRead>,
    /// The cost of visiting each node once.
    pub(crate) node_steps: usize,
    /// The number of nodes that read a variable.
    read_count: usize,
    growth: Growth,
    depth: usize,
}

/// How the cost of an expression can grow with the size of the event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Growth {
    /// There is no loop.
    Reads,
    /// Each loop is over a part of the event, and its body reads only the element.
    SimpleLoops,
    Superlinear,
}

impl CompiledFilter for Program {
    fn estimate_steps(&self, event: &Event) -> usize {
        let payload_bytes = if self.payload_reads.is_empty() { 0 } else { event.payload.len() };
        // A JSON value and its separator take at least two bytes.
        let event_steps = payload_bytes / 2
            + count_text_steps(payload_bytes)
            + count_text_steps(event.event_type.len())
            + event.topics.iter().map(|topic| count_text_steps(topic.len())).sum::<usize>();
        let factor = match self.growth {
            _ if self.depth > MAX_ESTIMATED_DEPTH => return usize::MAX,
            // One more for the parse.
            Growth::Reads => self.read_count + 1,
            Growth::SimpleLoops => self.read_count + self.node_steps,
            Growth::Superlinear => return usize::MAX,
        };
        event_steps.saturating_mul(factor).saturating_add(self.node_steps)
    }
}

pub(crate) fn compile_program(source: &str) -> Result<Program, InvalidInput> {
    let source = source.trim_start_matches('\u{feff}');
    let mut tree = parse_expression(source)?;
    let mut compiler = Compiler {
        program: Program {
            source: source.into(),
            tree: IdedExpr::default(),
            payload_reads: Vec::new(),
            node_steps: 0,
            read_count: 0,
            growth: Growth::Reads,
            depth: 0,
        },
        loop_variables: Vec::new(),
    };
    let can_be_bool = can_be_bool(&tree.expr);
    compiler.visit_node(&mut tree, 1)?;
    if !can_be_bool {
        let problem = "its result is never true or false: write a test, such as `payload.id == 1`";
        return Err(create_error(source, 0, problem));
    }
    Ok(Program { tree, ..compiler.program })
}

fn can_be_bool(root: &Expr) -> bool {
    match root {
        Expr::Literal(literal) => matches!(literal, LiteralValue::Boolean(_)),
        Expr::List(_) | Expr::Map(_) => false,
        Expr::Ident(name) => name == PAYLOAD,
        Expr::Call(call) => ARITHMETIC.iter().all(|(operator, ..)| *operator != call.func_name),
        Expr::Comprehension(comprehension) => {
            !matches!(comprehension.accu_init.expr, Expr::List(_))
        }
        _ => true,
    }
}

/// A variable followed by fields and literal indexes, such as `payload.items[0].id`. Evaluating it
/// copies nothing, so only its result is charged for.
struct Path<'a> {
    variable: &'a str,
    /// The keys, with `None` for an integer.
    keys: Vec<Option<&'a str>>,
}

impl<'a> Path<'a> {
    /// Returns `None` if `expr` is not a path, or is the argument of `has`.
    fn from_expr(mut expr: &'a Expr) -> Option<Self> {
        let mut keys = Vec::new();
        loop {
            match expr {
                Expr::Ident(variable) => {
                    keys.reverse();
                    return Some(Self { variable, keys });
                }
                Expr::Select(SelectExpr { operand, field, test: false }) => {
                    keys.push(Some(field.as_str()));
                    expr = &operand.expr;
                }
                Expr::Call(call) if call.func_name == operators::INDEX => {
                    let [operand, index] = &call.args[..] else { return None };
                    keys.push(match &index.expr {
                        Expr::Literal(LiteralValue::String(key)) => Some(key.inner()),
                        Expr::Literal(LiteralValue::Int(_)) => None,
                        _ => return None,
                    });
                    expr = &operand.expr;
                }
                _ => return None,
            }
        }
    }
}

struct Compiler {
    program: Program,
    /// The variables of the loops around the current node.
    loop_variables: Vec<String>,
}

impl Compiler {
    fn visit_node(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), InvalidInput> {
        self.record_depth(depth)?;
        self.program.node_steps += 1;
        if let Some(path) = Path::from_expr(&node.expr) {
            if path.variable != ACCUMULATOR {
                self.visit_path(&path, depth, true)?;
                wrap_in_call(node, READ_FUNCTION, None);
            }
            return Ok(());
        }
        let depth = depth + 1;
        match &mut node.expr {
            Expr::Literal(LiteralValue::String(text)) => self.add_text(text.len()),
            Expr::Literal(LiteralValue::Bytes(bytes)) => self.add_text(bytes.inner().len()),
            Expr::Literal(_) => {}
            Expr::Select(select) => match Path::from_expr(&select.operand.expr) {
                // This is `has`, which needs the key and not its value.
                Some(mut path) => {
                    path.keys.push(Some(&select.field));
                    self.visit_path(&path, depth, false)?;
                }
                None => {
                    self.add_text(select.field.len());
                    self.visit_node(&mut select.operand, depth)?;
                }
            },
            Expr::Call(call) => self.visit_call(call, depth)?,
            Expr::Comprehension(comprehension) => self.visit_loop(comprehension, depth)?,
            Expr::List(list) => {
                list.elements.shrink_to_fit();
                for element in &mut list.elements {
                    self.visit_node(element, depth)?;
                }
            }
            Expr::Map(map) => {
                map.entries.shrink_to_fit();
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit_node(&mut entry.key, depth)?;
                        self.visit_node(&mut entry.value, depth)?;
                    }
                }
            }
            Expr::Struct(message) => {
                let problem = format!("unknown message type `{}`", message.type_name);
                return Err(self.create_name_error(&message.type_name, false, &problem));
            }
            Expr::Ident(_) | Expr::Unspecified => {
                return Err(create_error(&self.program.source, 0, "it is incomplete"));
            }
        }
        Ok(())
    }

    fn visit_path(
        &mut self,
        path: &Path<'_>,
        depth: usize,
        needs_value: bool,
    ) -> Result<(), InvalidInput> {
        let Path { variable, keys } = path;
        self.record_depth(depth + keys.len())?;
        self.program.read_count += 1;
        self.add_text(variable.len());
        for key in keys {
            self.add_text(key.map_or(0, str::len));
        }
        if self.loop_variables.iter().any(|name| name == variable) || TYPE_NAMES.contains(variable)
        {
            return Ok(());
        }
        if ![PAYLOAD, EVENT_TYPE, TOPICS].contains(variable) {
            let problem =
                format!("unknown variable `{variable}`: use `payload`, `event_type` or `topics`");
            return Err(self.create_name_error(variable, false, &problem));
        }
        if !self.loop_variables.is_empty() {
            self.program.growth = Growth::Superlinear;
        }
        if *variable == PAYLOAD {
            let fields: Box<[_]> = keys.iter().map_while(|key| key.map(Box::from)).collect();
            let needs_value = needs_value || fields.len() < keys.len();
            self.program.payload_reads.push(PayloadRead { fields, needs_value });
        }
        Ok(())
    }

    fn visit_call(&mut self, call: &mut CallExpr, depth: usize) -> Result<(), InvalidInput> {
        let name = call.func_name.as_str();
        // The name of an operator, such as `_+_` or `@in`, is not an identifier.
        let is_known = name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.')
            || match call.target {
                Some(_) => METHODS.contains(&(name, call.args.len())),
                None => FUNCTIONS.contains(&name) && call.args.len() == 1,
            };
        if !is_known {
            let kind = if call.target.is_some() { "method" } else { "function" };
            let problem = format!("unknown {kind} `{name}` with {} argument(s)", call.args.len());
            return Err(self.create_name_error(name, true, &problem));
        }
        // The evaluator recognizes `@result + [element]`, and appends without copying.
        let is_accumulation = matches!(
            call.args.first(),
            Some(IdedExpr { expr: Expr::Ident(variable), .. }) if variable == ACCUMULATOR
        );
        if !is_accumulation
            && let Some((_, function, _)) = ARITHMETIC.iter().find(|entry| entry.0 == name)
        {
            call.func_name = (*function).to_owned();
        }
        call.args.shrink_to_fit();
        for operand in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            self.visit_node(operand, depth)?;
        }
        Ok(())
    }

    fn visit_loop(
        &mut self,
        comprehension: &mut ComprehensionExpr,
        depth: usize,
    ) -> Result<(), InvalidInput> {
        let ComprehensionExpr { iter_range, iter_var, loop_cond, loop_step, .. } = comprehension;
        let is_simple =
            self.loop_variables.is_empty() && Path::from_expr(&iter_range.expr).is_some();
        let growth = if is_simple { Growth::SimpleLoops } else { Growth::Superlinear };
        self.program.growth = self.program.growth.max(growth);
        // The call that is inserted below is a level too.
        self.visit_node(iter_range, depth + 1)?;

        // A macro generates the loop's other parts, which do not contain the tenant's expressions.
        let steps_before = self.program.node_steps;
        self.add_text(iter_var.len());
        self.loop_variables.push(iter_var.clone());
        self.visit_node(loop_cond, depth)?;
        self.visit_node(loop_step, depth)?;
        self.loop_variables.pop();
        let body_steps = i64::try_from(self.program.node_steps - steps_before).unwrap_or(i64::MAX);
        wrap_in_call(iter_range, ITERATE_FUNCTION, Some(LiteralValue::Int(body_steps.into())));
        Ok(())
    }

    fn add_text(&mut self, byte_count: usize) {
        self.program.node_steps += count_text_steps(byte_count);
    }

    fn record_depth(&mut self, depth: usize) -> Result<(), InvalidInput> {
        self.program.depth = self.program.depth.max(depth);
        if depth > MAX_DEPTH { Err(create_depth_error(&self.program.source, 0)) } else { Ok(()) }
    }

    fn create_name_error(&self, name: &str, is_function: bool, problem: &str) -> InvalidInput {
        let source = &self.program.source;
        create_error(source, find_name(source, name, is_function), problem)
    }
}

/// Replaces `node` with `function(node)` or `function(node, argument)`.
fn wrap_in_call(node: &mut IdedExpr, function: &str, argument: Option<LiteralValue>) {
    let id = node.id;
    let argument = argument.map(|literal| IdedExpr { id, expr: Expr::Literal(literal) });
    let args = [mem::take(node)].into_iter().chain(argument).collect::<Box<[_]>>().into_vec();
    let call = CallExpr { func_name: function.to_owned(), target: None, args };
    *node = IdedExpr { id, expr: Expr::Call(call) };
}
