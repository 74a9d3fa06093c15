//! The `tapline` command: parse, dispatch, exit status.

mod advice;
mod alert;
mod client;
mod commands;
mod config;
mod console;
mod controller;
mod deploy;
mod environment;
mod failure;
mod gauge;
mod http;
mod measure;
mod metrics;
mod outgoing;
mod protocol;
mod signals;
mod state;
mod status;
mod supervisor;
mod text_file;
mod usage;

use clap::{CommandFactory, Parser, Subcommand};

use commands::{Verdict, demo, journal, operate, replicate, run, schema, verify};
use console::Console;
use signals::until;

/// Replicates the transactions that tapline captures inside a database: whole, once and in order.
#[derive(Parser)]
#[command(name = "tapline", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// Report in JSON, one object a line
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

const AFTER_HELP: &str = "\
Exit status: 0 done; 1 `status`, `verify` or `journal check` found a fault; 2 an error.

Examples:
  tapline demo
  sqlite3 shop.db '.load libtapline_sqlite' 'SELECT tapline_enable()'
  tapline replicate sqlite:shop.db sqlite:copy.db
  tapline verify sqlite:shop.db sqlite:copy.db";

#[derive(Subcommand)]
enum Command {
    Demo(demo::Arguments),
    Replicate(replicate::Arguments),
    Status(commands::status::Arguments),
    Verify(verify::Arguments),
    Relay(commands::relay::Arguments),
    Run(run::Arguments),
    Validate(commands::deploy::Validate),
    Deploy(commands::deploy::Deploy),
    Start(operate::Start),
    Stop(operate::Stop),
    Reload(operate::Reload),
    #[command(subcommand)]
    Queue(operate::Queue),
    #[command(subcommand)]
    Aside(commands::aside::Command),
    #[command(subcommand)]
    Journal(journal::Command),
    #[command(subcommand)]
    Capture(commands::capture::Command),
    Schema(schema::Arguments),
    #[command(hide = true)]
    Manuals(commands::manuals::Arguments),
}

async fn dispatch(command: Command, console: Console) -> failure::Result<Verdict> {
    let stop = signals::stop_on_signal();
    match command {
        Command::Demo(arguments) => demo::run(arguments, &console, &stop).await,
        Command::Replicate(arguments) => replicate::run(arguments, &console, &stop).await,
        Command::Status(arguments) => commands::status::run(arguments, &console, &stop).await,
        Command::Relay(arguments) => commands::relay::run(arguments, &console, &stop).await,
        Command::Verify(arguments) => {
            let its_stop = stop.clone();
            signals::abandon_on(&stop, move || verify::run(arguments, &console, &its_stop)).await
        }
        Command::Run(arguments) => run::run(arguments, &console, &stop).await,
        Command::Validate(it) => until(&stop, commands::deploy::validate(it, &console)).await,
        Command::Deploy(it) => until(&stop, commands::deploy::deploy(it, &console)).await,
        Command::Start(it) => until(&stop, operate::start(it, &console)).await,
        Command::Stop(it) => until(&stop, operate::stop(it, &console)).await,
        Command::Reload(it) => until(&stop, operate::reload(it, &console)).await,
        Command::Queue(it) => until(&stop, operate::queue(it, &console)).await,
        Command::Aside(command) => {
            let its_stop = stop.clone();
            signals::abandon_on(&stop, move || {
                commands::aside::run(command, &console, &its_stop)
            })
            .await
        }
        Command::Journal(command) => {
            signals::abandon_on(&stop, move || journal::run(command, &console)).await
        }
        Command::Schema(arguments) => {
            signals::abandon_on(&stop, move || schema::run(arguments, &console)).await
        }
        Command::Manuals(it) => commands::manuals::run(it, Arguments::command()),
        Command::Capture(it) => commands::capture::run(it, console, &stop).await,
    }
}

fn main() {
    environment::set_up();
    run_command();
}

// With two workers, signals are heard even while one is held up by output that nobody reads.
#[tokio::main(worker_threads = 2)]
async fn run_command() {
    let Arguments { command, json } = Arguments::try_parse().unwrap_or_else(|it| usage::exit(it));
    let console = Console::new(json);
    console.receive_log();
    let outcome = dispatch(command, console.clone()).await;
    console.clear_progress();
    let status = match outcome {
        Ok(Verdict::Done) => 0,
        Ok(Verdict::Fault) => 1,
        Ok(Verdict::Failed) => 2,
        Err(failure) => {
            console.failure(&failure);
            2
        }
    };
    // Returning would wait for a thread that was abandoned.
    std::process::exit(status)
}
