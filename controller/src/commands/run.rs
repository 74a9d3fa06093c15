//! `tapline run`: the controller.

use std::path::PathBuf;

use serde_json::json;
use tapline_consumer::Stop;

use super::Verdict;
use crate::alert::Alerts;
use crate::config::{self, Document};
use crate::console::{Console, shell_word};
use crate::controller::{Controller, Saved};
use crate::failure::Result;
use crate::http;

/// Run the replications of a configuration, until Ctrl-C or SIGTERM
///
/// The first run deploys the file. Later ones go on with what was last deployed, and with every
/// stop, whatever the file says by then: `tapline deploy` hands over its changes.
#[derive(clap::Args)]
#[command(after_help = r#"A tapline.toml:
  [sources.shop]
  url = "sqlite:shop.db"

  [targets.reports]
  url = "postgres://localhost/reports"

  [requests.orders]
  source = "shop"
  targets = ["reports"]

Examples:
  tapline run
  tapline run --config /etc/tapline/shop.toml"#)]
pub struct Arguments {
    /// The configuration
    #[arg(long, value_name = "FILE", default_value = "tapline.toml")]
    config: PathBuf,

    /// On a first run too, start nothing until `tapline deploy`
    #[arg(long)]
    no_deploy: bool,
}

pub async fn run(arguments: Arguments, console: &Console, stop: &Stop) -> Result<Verdict> {
    let (path, folder) = (&arguments.config, config::folder(&arguments.config));
    let deployed = Saved::read(&config::state_folder(path))?.config;
    // [http] comes from the file, so that a port which is taken can be changed with no controller.
    let written = Document::read(path).and_then(|it| Ok((config::http(&it, &folder)?, it)));
    let (settings, first) = match (written, deployed) {
        (Ok((settings, written)), None) => {
            (settings, Some(written).filter(|_| !arguments.no_deploy))
        }
        (Err(failure), None) => return Err(failure),
        (Ok((settings, written)), Some(deployed)) => {
            if written.table() != deployed.table() {
                let file = shell_word(path.display());
                console.warn(format_args!(
                    "{file} has changes that are not deployed; try: tapline deploy --config {file}"
                ));
            }
            (settings, None)
        }
        (Err(failure), Some(deployed)) => {
            console.warn(format_args!("going on with what was deployed: {failure}"));
            (config::http(&deployed, &folder)?, None)
        }
    };

    let controller = Controller::open(path, Alerts::new(console.clone()), stop)?;
    controller.resume().await;
    let serving = http::serve(
        controller.clone(),
        controller.state_folder(),
        &settings,
        stop,
    )?;
    if let Some(first) = first {
        let reply = tokio::select! {
            reply = controller.deploy_first(first) => reply?,
            () = stop.requested() => Default::default(),
        };
        reply.warnings.iter().for_each(|it| console.warn(it));
    }
    let page = serving.url.as_ref();
    // Replication matters more than its log.
    let _ = console.report(
        &json!({"event": "running", "url": page}),
        [match page {
            Some(url) => format!("the controller is running; see tapline status, or {url}"),
            None => "the controller is running; see tapline status".to_owned(),
        }],
    );

    controller.run().await;
    tokio::join!(serving.end(), controller.alerts().flush());
    Ok(Verdict::Done)
}
