//! The OpenAPI document, generated from the signatures of the handlers.

use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method};
use axum::response::NoContent;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::state::Access;
use crate::limits::RequestBudget;
use crate::service::{Caller, TenantService};
use crate::wire::ErrorOut;

/// An extractor or response type, which adds its part to the description of an operation.
pub(crate) trait Describe {
    fn describe(_operation: &mut Operation<'_>) {}
}

// The route's path and `Access` describe these.
impl Describe for Caller {}
impl Describe for TenantService {}
impl Describe for RequestBudget {}
impl Describe for HeaderMap {}
impl<T> Describe for State<T> {}
impl<T> Describe for Path<T> {}

impl Describe for NoContent {
    fn describe(operation: &mut Operation<'_>) {
        operation.value["responses"]["204"] = json!({"description": "Success"});
    }
}

/// A handler whose arguments and success response all implement [`Describe`].
pub(crate) trait DescribeHandler<Args> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! impl_describe_handler {
    ($($argument:ident),*) => {
        impl<F, Fut, T: Describe, E, $($argument: Describe),*> DescribeHandler<($($argument,)*)> for F
        where
            F: Fn($($argument),*) -> Fut,
            Fut: Future<Output = Result<T, E>>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                T::describe(operation);
            }
        }
    };
}

impl_describe_handler!();
impl_describe_handler!(A);
impl_describe_handler!(A, B);
impl_describe_handler!(A, B, C);
impl_describe_handler!(A, B, C, D);

pub(super) struct OpenApiBuilder {
    paths: Value,
    schemas: SchemaGenerator,
}

impl OpenApiBuilder {
    pub(super) fn new() -> Self {
        let mut settings = SchemaSettings::draft2020_12();
        settings.definitions_path = "/components/schemas".into();
        Self { paths: json!({}), schemas: settings.into_generator() }
    }

    pub(super) fn add_operation(
        &mut self,
        method: &Method,
        path: &str,
        access: Access,
        describe: fn(&mut Operation<'_>),
    ) {
        let description = match access {
            Access::Public => "Takes no token.".to_owned(),
            Access::Admin | Access::Publisher => "Takes the admin token.".to_owned(),
            Access::Portal(capability) => {
                format!("Takes the admin token, or a portal token with `{capability:?}`.")
            }
        };
        let security = if access == Access::Public { json!([]) } else { json!([{"token": []}]) };
        let mut operation = Operation {
            value: json!({"description": description, "security": security}),
            parameters: Vec::new(),
            schemas: &mut self.schemas,
        };
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            operation.add_string_parameter(name, "path", true);
        }
        if method == Method::POST {
            operation.add_string_parameter("idempotency-key", "header", false);
        }
        describe(&mut operation);
        if access != Access::Public {
            operation.add_retry_response("429", "A rate limit or a concurrency limit was reached");
            operation.add_retry_response("503", "The server lacks memory, or its store is down");
        }
        operation.add_json_response::<ErrorOut>("default", "Error");
        operation.value["parameters"] = operation.parameters.into();
        self.paths[path][method.as_str().to_lowercase()] = operation.value;
    }

    pub(super) fn build(mut self, public_url: &str) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": {"title": "hooks", "version": env!("CARGO_PKG_VERSION")},
            "servers": [{"url": public_url}],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        })
    }
}

/// The OpenAPI operation object of one route, under construction.
pub(crate) struct Operation<'a> {
    value: Value,
    parameters: Vec<Value>,
    schemas: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    pub(super) fn set_request_body<T: JsonSchema>(&mut self) {
        self.value["requestBody"] = json!({"required": true, "content": self.build_content::<T>()});
    }

    pub(super) fn add_query_parameters<T: JsonSchema>(&mut self) {
        let query = T::json_schema(self.schemas).to_value();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            self.parameters.push(json!({"name": name, "in": "query", "schema": schema}));
        }
    }

    pub(super) fn add_json_response<T: JsonSchema>(&mut self, status: &str, description: &str) {
        let response = json!({"description": description, "content": self.build_content::<T>()});
        self.value["responses"][status] = response;
    }

    pub(super) fn add_text_response(&mut self) {
        let response = json!({"description": "Success", "content": {"text/plain": {}}});
        self.value["responses"]["200"] = response;
    }

    fn add_retry_response(&mut self, status: &str, description: &str) {
        self.add_json_response::<ErrorOut>(status, description);
        self.value["responses"][status]["headers"] = json!({
            "Retry-After": {
                "description": "The seconds to wait before a retry",
                "required": true,
                "schema": {"type": "integer", "minimum": 1},
            },
        });
    }

    fn add_string_parameter(&mut self, name: &str, location: &str, is_required: bool) {
        let schema = json!({"type": "string"});
        self.parameters
            .push(json!({"name": name, "in": location, "required": is_required, "schema": schema}));
    }

    fn build_content<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}})
    }
}
