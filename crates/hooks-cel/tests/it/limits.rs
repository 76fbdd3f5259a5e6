//! The limits on nesting, steps and memory.

use hooks_cel::Cel;
use hooks_core::{Event, FilterEngine, FilterMiss};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::{evaluate_all, evaluate_filter, get_compile_error};

const STEP_LIMIT_MESSAGE: &str = "it takes more than 250000 steps";

/// The prefix, the innermost expression and the suffix of each way to nest.
const NESTINGS: [[&str; 3]; 13] = [
    ["(", "payload.a", ")"],
    ["[", "payload.a", "]"],
    ["{1:", "payload.a", "}"],
    ["dyn(", "payload.a", ")"],
    ["!(", "payload.a", ")"],
    ["", "payload", ".a"],
    ["", "payload", "[0]"],
    ["", "payload.a", "+1"],
    ["", "payload.a", "<1"],
    ["", "payload.s", ".trim()"],
    ["false?1:", "payload.a", ""],
    ["", "payload.l", ".map(x,[x])"],
    ["payload.l.all(x,", "true", ")"],
];

fn nest_expression([prefix, inner, suffix]: [&str; 3], depth: usize) -> String {
    format!("({}{inner}{}) == 1", prefix.repeat(depth), suffix.repeat(depth))
}

/// The thread has three quarters of the stack of a tokio thread, and a debug build has the largest frames.
#[test]
fn no_nesting_overflows_the_stack() {
    let payload = format!(r#"{{"a":1,"s":"","l":{}{}}}"#, "[".repeat(126), "]".repeat(126));
    let check_nestings = move || {
        for nesting in NESTINGS {
            let compiles = |depth: &usize| Cel.compile(&nest_expression(nesting, *depth)).is_ok();
            let max_depth = (1..100).take_while(compiles).count();
            assert!((12..40).contains(&max_depth), "{nesting:?}: {max_depth}");
            let result = evaluate_filter(&nest_expression(nesting, max_depth), payload.clone());
            assert!(!result.contains("panicked"), "{nesting:?}");
            for depth in [max_depth + 1, 160, 250, 500, 2000] {
                let message = get_compile_error(&nest_expression(nesting, depth));
                assert!(message.contains("more than"), "{nesting:?}: {message}");
            }
        }
        // The parser copies the receiver of a method, recursively.
        assert!(get_compile_error(&format!("payload{}.f()", ".a".repeat(505))).contains("unknown"));
    };
    std::thread::Builder::new().stack_size(3 << 19).spawn(check_nestings).unwrap().join().unwrap();
}

#[test]
fn long_flat_expressions_compile() {
    let tests = Vec::from_iter((0..150).map(|number| format!("payload.id == {number}")));
    assert_eq!(evaluate_filter(&tests.join(" || "), r#"{"id": 149}"#), "true");
    let list = format!("payload.id in {:?}", Vec::from_iter(0..800));
    assert_eq!(evaluate_filter(&list, r#"{"id": 799}"#), "true");
}

#[test]
fn every_kind_of_expensive_expression_ends_at_the_step_limit() {
    let payload = json!({"list": vec![1; 2000], "text": "x".repeat(100_000)}).to_string();
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    for expression in [
        "payload.list.all(a, payload.list.all(b, true))".to_owned(),
        "payload.list.all(a, payload.list == payload.list)".to_owned(),
        "payload.list.exists(a, payload.text.contains('y'))".to_owned(),
        "payload.list.exists(a, payload.list[0.5] == 1)".to_owned(),
        "size(payload.list.map(a, payload)) > 0".to_owned(),
        format!("payload.list.all(a, a in {:?})", vec![1; 500]),
        format!("{}true{}", format!("{ten}.all(x, ").repeat(9), ")".repeat(9)),
        format!("size(['x']{}) > 0", ".map(x, x+x+x+x+x+x+x+x)".repeat(10)),
        format!("size([0]{}) > 0", ".map(x, [x,x,x,x,x,x,x,x])".repeat(10)),
        "payload.list.all(a, payload.list.all(b, true)) || true".to_owned(),
    ] {
        assert_eq!(
            evaluate_filter(&expression, payload.clone()),
            STEP_LIMIT_MESSAGE,
            "{expression}"
        );
    }
}

#[test]
fn a_loop_over_thousands_of_objects_is_within_the_limit() {
    let items = Vec::from_iter((0..5000).map(|id| json!({"id": id, "sku": "abc", "count": 2})));
    let expression = "payload.items.exists(item, item.id == 4999 && item.count > 1)";
    assert_eq!(evaluate_filter(expression, json!({"items": items}).to_string()), "true");
}

#[test]
fn expensive_filters_share_a_limit_and_cannot_fail_a_cheap_one() {
    let event = Event::json("a", &json!({"list": vec![1; 2000], "id": 7})).unwrap();
    let expensive = Cel.compile("payload.list.all(a, payload.list.all(b, true))").unwrap();
    let cheap = Cel.compile("payload.id == 7").unwrap();
    let mut filters = vec![&*expensive; 100];
    filters.push(&*cheap);

    let evaluation = Cel.evaluate(&filters, &event);
    let shared_limit = "the tenant's filters take more than 2000000 steps in all";
    assert_eq!(evaluation.results[0], Err(FilterMiss::Error(STEP_LIMIT_MESSAGE.to_owned())));
    assert_eq!(evaluation.results[99], Err(FilterMiss::Error(shared_limit.to_owned())));
    assert_eq!(evaluation.results[100], Ok(()));
    assert!(evaluation.steps < 2_200_000, "{}", evaluation.steps);
}

#[test]
fn only_the_fields_that_a_filter_reads_count_toward_its_limits() {
    let deep = format!("{}{}", "[".repeat(10_000), "]".repeat(10_000));
    let payload = format!(r#"{{"large": {:?}, "deep": {deep}, "id": 7}}"#, vec![0; 150_000]);
    let expressions = [
        "size(payload.large) > 0",
        "size(payload.deep) > 0",
        "payload.id == 7 && has(payload.large)",
    ];
    let results = evaluate_all(&expressions, &Event::new("a", payload));
    let [Err(FilterMiss::Error(large)), Err(FilterMiss::Error(deep)), Ok(())] = &results[..] else {
        panic!("{results:?}");
    };
    assert_eq!(large, "the fields that it reads hold more than 100000 values");
    assert!(deep.contains("nested more than 127 levels"), "{deep}");
}

#[test]
fn the_payload_is_parsed_once_and_only_if_it_is_read() {
    let event = Event::json("a", &json!({"id": 7, "text": "x".repeat(100_000)})).unwrap();
    let count_steps = |expression, filter_count| {
        let filter = Cel.compile(expression).unwrap();
        Cel.evaluate(&vec![&*filter; filter_count], &event).steps
    };
    assert!(count_steps("event_type == 'b' && payload.id == 7", 10) < 1000);
    assert!(count_steps("payload.id == 7", 1) > 1000);
    assert!(count_steps("payload.id == 7", 10) < count_steps("payload.id == 7", 1) + 1000);
}

fn generate_expression() -> impl Strategy<Value = String> {
    let leaves = [
        "payload",
        "payload.list",
        "payload.text",
        "payload.list[1]",
        "payload.none",
        "topics",
        "x",
        "0",
        "-9223372036854775808",
        "1u",
        "0.5",
        "1e308",
        "'é'",
        "b'a'",
        "null",
        "true",
        "int",
    ];
    let templates = [
        "(A + B)",
        "(A - B)",
        "(A * B)",
        "(A / B)",
        "(A % B)",
        "(A < B)",
        "(A == B)",
        "(A in B)",
        "(A && B)",
        "(A || B)",
        "(A ? B : A)",
        "(A)[B]",
        "[A, B]",
        "{A: B}",
        "-(A)",
        "!(A)",
        "(A).all(x, B)",
        "(A).map(x, B)",
        "(A).filter(x, B)",
        "(A).contains(B)",
        "has((A).text)",
        "int(A)",
        "uint(A)",
        "double(A)",
        "string(A)",
        "size(A)",
        "type(A)",
    ];
    select(leaves.to_vec()).prop_map(str::to_owned).prop_recursive(4, 16, 2, move |inner| {
        (select(templates.to_vec()), inner.clone(), inner)
            .prop_map(|(template, a, b)| template.replace('A', &a).replace('B', &b))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_expression_panics_or_exceeds_its_estimate(expression in generate_expression()) {
        let Ok(filter) = Cel.compile(&format!("{expression} != 1")) else { return Ok(()) };
        let event = Event::json("a", &json!({"list": vec![1; 50], "text": "é"})).unwrap();
        let evaluation = Cel.evaluate(&[&*filter], &event);
        prop_assert!(evaluation.steps <= filter.estimate_steps(&event));
        let panicked = FilterMiss::Error("the evaluator panicked".to_owned());
        prop_assert_ne!(&evaluation.results[0], &Err(panicked));
    }

    #[test]
    fn any_text_compiles_or_has_an_error_within_it(text in r#"[a-z0-9é"'`\\()\[\]{}.,:?!&|<=+\-/ \n]{0,24}"#) {
        if let Err(hooks_core::InvalidInput::PayloadFilter { line, column, .. }) = Cel.compile(&text) {
            let line = text.split('\n').nth(line - 1);
            prop_assert!(line.is_some_and(|line| column <= line.chars().count() + 1));
        }
    }
}
