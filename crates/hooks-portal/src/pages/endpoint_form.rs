//! The form that adds or changes an endpoint.

use askama::Template;
use axum::Form;
use hooks_dispatch::{Endpoint, EndpointConfig, Error, InvalidInput};
use hooks_server::service::{
    Caller, Capability, EndpointEditor, EventType, get_userinfo, parse_selection,
};

use super::catalog::load_event_types;
use super::form::FormErrors;
use crate::error::Result;
use crate::flash::FlashMessage;
use crate::layout::Section;
use crate::session::TenantContext;
use crate::view;

/// Replaces a stored credential in the form, and means "keep it" when the form is submitted. It is
/// not ASCII, so it cannot be a real header value.
const MASK: &str = "••••••••";

/// The field that `InvalidInput` names in an error about event types.
const EVENT_TYPE_FIELD: &str = "event type filter";

#[derive(Template)]
#[template(path = "endpoint_form.html")]
struct EndpointFormPage<'a> {
    context: &'a TenantContext,
    title: &'a str,
    /// The path of the endpoint's page, unless the endpoint is new.
    endpoint_path: Option<String>,
    form: &'a EndpointForm,
    errors: &'a FormErrors,
    catalog: Vec<EventType>,
}

/// The unparsed fields of the form.
#[derive(Default)]
struct EndpointForm {
    url: String,
    label: String,
    all_event_types: bool,
    /// The event types of the catalog whose checkboxes are checked.
    checked_types: Vec<String>,
    /// Other event types and patterns, separated by spaces or commas.
    patterns: String,
    headers: String,
}

/// Pairs rather than a struct, since `serde_urlencoded` rejects a repeated field.
type FormFields = Form<Vec<(String, String)>>;

pub(crate) async fn show_new_form(context: TenantContext) -> Result {
    context.session.caller.require_capability(Capability::ManageEndpoint)?;
    render_form(&context, &EndpointForm::default(), &FormErrors::default()).await
}

pub(crate) async fn show_edit_form(context: TenantContext) -> Result {
    let caller = &context.session.caller;
    caller.require_capability(Capability::ManageEndpoint)?;
    let config = context.load_endpoint().await?.config;
    let form = EndpointForm::from_config(&config, &load_event_types(&context).await?, caller);
    render_form(&context, &form, &FormErrors::default()).await
}

pub(crate) async fn create_endpoint(context: TenantContext, Form(fields): FormFields) -> Result {
    let form = EndpointForm::from_fields(fields);
    let url = form.get_url_without_mask();
    let result = context.service.create_endpoint(&url, |editor| form.apply_to(editor)).await;
    render_result(&context, &form, result, FlashMessage::Added).await
}

pub(crate) async fn update_endpoint(context: TenantContext, Form(fields): FormFields) -> Result {
    let form = EndpointForm::from_fields(fields);
    let id = context.parse_id("endpoint")?;
    let result = context.service.update_endpoint(id, |editor| form.apply_to(editor)).await;
    render_result(&context, &form, result, FlashMessage::Saved).await
}

/// Redirects to the endpoint with `flash`, or renders `form` again with the error beside its field.
async fn render_result(
    context: &TenantContext,
    form: &EndpointForm,
    result: hooks_server::Result<Endpoint>,
    flash: FlashMessage,
) -> Result {
    let mut errors = FormErrors::default();
    match result {
        Ok(endpoint) => return Ok(flash.redirect_to(&context.format_endpoint_path(endpoint.id))),
        // The address guard's own message is for operators: it says how to allow the address.
        Err(hooks_server::Error::Dispatch(Error::Blocked(_))) => {
            errors.add("url", "Use an address on the public internet.");
        }
        Err(hooks_server::Error::Dispatch(Error::Invalid(error))) => {
            let field = match error {
                InvalidInput::Url(_) => "url",
                InvalidInput::Header { .. } => "headers",
                InvalidInput::Field { field: "label", .. } => "label",
                InvalidInput::Field { .. } => "patterns",
                _ => return Err(Error::Invalid(error).into()),
            };
            errors.add(field, view::format_sentence(&error));
        }
        Err(error) => return Err(error.into()),
    }
    render_form(context, form, &errors).await
}

async fn render_form(context: &TenantContext, form: &EndpointForm, errors: &FormErrors) -> Result {
    let endpoint_path =
        context.parse_id("endpoint").ok().map(|id| context.format_endpoint_path(id));
    let title = if endpoint_path.is_some() { "Edit endpoint" } else { "Add an endpoint" };
    let catalog = load_event_types(context).await?;
    let page = EndpointFormPage { context, title, endpoint_path, form, errors, catalog };
    Ok(errors.set_status(context.render_page(Section::ENDPOINTS, title, &page)))
}

impl EndpointForm {
    fn from_config(config: &EndpointConfig, catalog: &[EventType], caller: &Caller) -> Self {
        let is_listed = |name: &String| catalog.iter().any(|entry| entry.name == *name);
        let (checked_types, patterns): (Vec<_>, Vec<_>) =
            config.filter.event_types.iter().cloned().partition(is_listed);
        let mut url = caller.format_display_url(&config.url);
        // The user name is masked too, since some services take a token in its position.
        if get_userinfo(&config.url).is_some() {
            url = url.replacen("://", &format!("://{MASK}@"), 1);
        }
        let format_header = |(name, value)| {
            let value = if caller.can_view_header(name) { value } else { MASK };
            format!("{name}: {value}\n")
        };
        Self {
            url,
            label: config.label.clone(),
            all_event_types: config.filter.event_types.is_empty(),
            checked_types,
            patterns: patterns.join(" "),
            headers: config.headers.iter().map(format_header).collect(),
        }
    }

    fn from_fields(fields: Vec<(String, String)>) -> Self {
        let mut form = Self::default();
        for (name, value) in fields {
            match name.as_str() {
                "url" => form.url = value,
                "label" => form.label = value,
                "all_event_types" => form.all_event_types = true,
                "checked_types" => form.checked_types.push(value),
                "patterns" => form.patterns = value,
                "headers" => form.headers = value,
                _ => {}
            }
        }
        form
    }

    fn is_checked(&self, event_type: &EventType) -> bool {
        self.checked_types.contains(&event_type.name)
    }

    /// Keeps the settings that the form has no field for.
    fn apply_to(&self, editor: &mut EndpointEditor) -> Result<(), InvalidInput> {
        self.apply_url(editor)?;
        self.apply_headers(editor)?;
        editor.config.label = self.label.trim().to_owned();
        self.apply_event_types(&mut editor.config)
    }

    fn get_url_without_mask(&self) -> String {
        self.url.replacen(&format!("://{MASK}@"), "://", 1)
    }

    fn apply_url(&self, editor: &mut EndpointEditor) -> Result<(), InvalidInput> {
        let unmasked = self.get_url_without_mask();
        if unmasked.contains('•') {
            let problem = "replace the whole mask with `user:password`, or leave it unchanged";
            return Err(InvalidInput::Url(problem.to_owned()));
        }
        if unmasked != self.url {
            return editor.set_url_keeping_credentials(&unmasked);
        }
        editor.config.url = self.url.parse()?;
        Ok(())
    }

    fn apply_headers(&self, editor: &mut EndpointEditor) -> Result<(), InvalidInput> {
        let mut headers = Vec::new();
        for line in self.headers.lines().filter(|line| !line.trim().is_empty()) {
            let (name, value) = line.split_once(':').ok_or_else(|| InvalidInput::Header {
                name: line.chars().take(16).collect(),
                problem: "write each on its own line, as `Name: value`",
            })?;
            let value = value.trim();
            headers.push((name.trim(), if value == MASK { None } else { Some(value) }));
        }
        editor.replace_headers(headers)
    }

    fn apply_event_types(&self, config: &mut EndpointConfig) -> Result<(), InvalidInput> {
        let selected = self.parse_event_types(&config.filter.event_types);
        let selection = if self.all_event_types && selected.is_empty() {
            None
        } else if self.all_event_types {
            let rule = "be either “All event types” or a selection, not both";
            return Err(InvalidInput::Field { field: EVENT_TYPE_FIELD, rule, actual: None });
        } else {
            Some(selected)
        };
        config.filter.event_types = parse_selection(EVENT_TYPE_FIELD, selection).map_err(|_| {
            let rule = "have at least one event type, or “All event types”";
            InvalidInput::Field { field: EVENT_TYPE_FIELD, rule, actual: None }
        })?;
        Ok(())
    }

    /// A comma separates types, except within one of `stored_types`.
    fn parse_event_types(&self, stored_types: &[String]) -> Vec<String> {
        let patterns = self.patterns.split_whitespace().flat_map(|word| {
            let is_stored = stored_types.iter().any(|name| name == word);
            word.split(move |c| c == ',' && !is_stored).filter(|name| !name.is_empty())
        });
        self.checked_types.iter().cloned().chain(patterns.map(str::to_owned)).collect()
    }
}
