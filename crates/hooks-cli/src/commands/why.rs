//! `hooks why`

use std::process::ExitCode;

use anyhow::Result;
use hooks_server::wire::{List, WhyOut};

use crate::client::{ApiClient, ClientOptions, encode_url_component};
use crate::terminal::{print, print_json, print_table};

#[derive(clap::Args)]
pub(crate) struct WhyArgs {
    /// The application's id or uid
    app: String,

    /// The message's id or eventId
    message: String,

    /// An endpoint's id or uid [default: each of the application's]
    endpoint: Option<String>,

    #[command(flatten)]
    server: ClientOptions,
}

impl WhyArgs {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let client = self.server.build_client()?;
        let message_path = format!(
            "/app/{}/msg/{}",
            encode_url_component(&self.app),
            encode_url_component(&self.message)
        );
        let explanations = match self.endpoint.as_deref().map(encode_url_component) {
            Some(endpoint) => {
                vec![client.get(&format!("{message_path}/endpoint/{endpoint}/why")).await?]
            }
            None => fetch_all_pages(&client, &format!("{message_path}/why")).await?,
        };
        if self.server.json {
            print_json(&explanations)?;
        } else if explanations.is_empty() {
            print("The application has no endpoints.\n")?;
        } else {
            let headings = ["ENDPOINT", "URL", "STATE", "WHY"].map(String::from);
            let row = |why: WhyOut| [why.endpoint_id, why.url, why.code, why.explanation];
            print_table([headings].into_iter().chain(explanations.into_iter().map(row)))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn fetch_all_pages(client: &ApiClient, path: &str) -> Result<Vec<WhyOut>> {
    let mut explanations = Vec::new();
    let mut query = String::new();
    loop {
        let page: List<WhyOut> = client.get(&format!("{path}{query}")).await?;
        explanations.extend(page.data);
        match page.iterator {
            Some(cursor) if !page.done => {
                query = format!("?iterator={}", encode_url_component(&cursor));
            }
            _ => return Ok(explanations),
        }
    }
}
