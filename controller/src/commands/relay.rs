//! `tapline relay`: serves a source to other machines through NATS.

use bytesize::ByteSize;
use tapline_consumer::{Event, Progress, RelayOptions, Stop, relay};

use super::Verdict;
use crate::console::Console;
use crate::failure::Result;

/// Carry a source to other machines, through a NATS JetStream stream
///
/// Run it beside the database. Elsewhere, nats://HOST/STREAM is then a source like any other.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tapline relay sqlite:shop.db nats://broker/shop
  tapline relay postgres://localhost/shop 'tls://a,b,c/shop?creds=relay.creds' --replicas 3")]
pub struct Arguments {
    /// sqlite:PATH, postgres://HOST/DATABASE or journal:DIR
    source: String,

    /// nats://HOST/STREAM; the stream is created if it is missing
    stream: String,

    /// How many servers of the cluster store the stream [a new stream has 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,

    /// The stream's size, beyond which its oldest messages are dropped [a new stream has 1GiB]
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,
}

pub async fn run(arguments: Arguments, console: &Console, stop: &Stop) -> Result<Verdict> {
    let (source, stream) = (arguments.source.parse()?, arguments.stream.parse()?);
    let options = RelayOptions {
        replicas: arguments.replicas.map(usize::from),
        max_bytes: arguments.max_bytes.map(|size| size.as_u64()),
    };
    let console = console.clone();
    let progress = Progress::new(move |event: &Event| console.tell(event));
    relay(&source, &stream, options, &progress, stop).await?;
    Ok(Verdict::Done)
}
