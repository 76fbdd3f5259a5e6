//! Parses an expression, and locates errors in it.

use cel::IdedExpr;
use cel::parser::PrattParser;
use cel::parser::pratt_parser::{Lexer, Token, TokenKind};
use hooks_core::InvalidInput;

/// The evaluator uses the stack for each level.
pub(crate) const MAX_DEPTH: usize = 32;
/// The parser does not limit the depth of a chain such as `a + a + …` or `a.b.b…`, but it recurses
/// over the result. Each level takes an operator, so this limit bounds its stack.
const MAX_OPERATORS: usize = 512;
const MAX_PROBLEM_CHARS: usize = 200;

pub(crate) fn parse_expression(source: &str) -> Result<IdedExpr, InvalidInput> {
    check_tokens(source)?;
    PrattParser::new().parse(source).map_err(|errors| {
        let Some(error) = errors.errors.first() else {
            return create_error(source, 0, "it cannot be parsed");
        };
        // The parser's columns count bytes.
        let [line_index, column_index] =
            [error.pos.0, error.pos.1].map(|number| usize::try_from(number - 1).unwrap_or(0));
        let line_offset: usize = source.split_inclusive('\n').take(line_index).map(str::len).sum();
        let problem = error.msg.trim_start_matches("Syntax error: ");
        create_error(source, line_offset + column_index, problem)
    })
}

fn check_tokens(source: &str) -> Result<(), InvalidInput> {
    let mut depth = 0_usize;
    let mut operator_count = 0;
    for token in read_tokens(source) {
        match token.kind {
            TokenKind::TokLeftBracket | TokenKind::TokLeftBrace | TokenKind::TokLeftParen => {
                depth += 1;
                operator_count += 1;
            }
            TokenKind::TokRightBracket | TokenKind::TokRightBrace | TokenKind::TokRightParen => {
                depth = depth.saturating_sub(1);
            }
            TokenKind::TokComma
            | TokenKind::TokIdent
            | TokenKind::TokString
            | TokenKind::TokInt
            | TokenKind::TokFloat => {}
            _ => operator_count += 1,
        }
        if depth > MAX_DEPTH {
            return Err(create_depth_error(source, token.start));
        }
        if operator_count > MAX_OPERATORS {
            let problem = format!(
                "it has more than {MAX_OPERATORS} operators: test for many values with `in [...]`"
            );
            return Err(create_error(source, token.start, &problem));
        }
    }
    Ok(())
}

/// Returns the tokens of `source`, without whitespace and comments.
fn read_tokens(source: &str) -> impl Iterator<Item = Token> {
    let mut lexer = Lexer::new(source);
    // The parser continues after an invalid token, so its successors count too.
    std::iter::repeat_with(move || lexer.lex())
        .take(source.len())
        .take_while(|token| token.kind != TokenKind::TokEnd)
        .filter(|token| !matches!(token.kind, TokenKind::TokWhitespace | TokenKind::TokComment))
}

/// Returns the byte offset of the first use of `name` as a function, or else as a variable. The
/// syntax tree has no positions.
pub(crate) fn find_name(source: &str, name: &str, is_function: bool) -> usize {
    let tokens = Vec::from_iter(read_tokens(source));
    let has_kind = |index: usize, kind| tokens.get(index).is_some_and(|token| token.kind == kind);
    for (index, token) in tokens.iter().enumerate() {
        let is_called = has_kind(index + 1, TokenKind::TokLeftParen);
        let is_field = !is_called && index > 0 && has_kind(index - 1, TokenKind::TokDot);
        if source.get(token.start..token.end) == Some(name) && is_called == is_function && !is_field
        {
            return token.start;
        }
    }
    0
}

pub(crate) fn create_depth_error(source: &str, offset: usize) -> InvalidInput {
    create_error(source, offset, &format!("it is nested more than {MAX_DEPTH} levels deep"))
}

/// Creates the error for `problem` at the byte `offset` of `source`.
pub(crate) fn create_error(source: &str, offset: usize, problem: &str) -> InvalidInput {
    let prefix = &source[..source.floor_char_boundary(offset)];
    let line_prefix = prefix.rsplit('\n').next().unwrap_or_default();
    InvalidInput::PayloadFilter {
        line: prefix.matches('\n').count() + 1,
        column: line_prefix.chars().count() + 1,
        problem: problem.chars().take(MAX_PROBLEM_CHARS).collect(),
    }
}
