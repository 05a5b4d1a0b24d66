//! What holds for every operation in the registry.

use crate::support::{context, failure, query};

#[tokio::test]
async fn each_example_gives_what_it_says() {
    let context = context();
    for op in tensql_core::ops::all() {
        let (call, gives) = op.example;
        assert!(call.contains(op.name));
        assert_eq!(query(&context, &format!("SELECT {call}")).await, [gives], "{call}");
    }
}

#[tokio::test]
async fn a_wrong_number_of_arguments_shows_the_signature() {
    let context = context();
    for op in tensql_core::ops::all() {
        for count in [0, op.params.len() + 1].into_iter().take(if op.is_variadic() { 1 } else { 2 }) {
            let message = failure(&context, &format!("SELECT {}({})", op.name, vec!["[1]"; count].join(", "))).await;
            assert!(message.contains(&op.signature()), "{message}");
        }
    }
}
