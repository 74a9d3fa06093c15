//! Prints a source's changes until it has been quiet for a while: `follow SOURCE [MILLISECONDS]`.

use std::time::Duration;

use tapline_consumer::Follower;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let source = arguments.next().ok_or("name a source")?.parse()?;
    let patience = Duration::from_millis(arguments.next().map_or(Ok(60_000), |it| it.parse())?);

    let mut follower = Follower::open(&source, "follow-example")?;
    while let Some(position) = follower.next_transaction(patience, |event| {
        let (operation, table) = (event.operation, &event.table.name);
        match event.after.or(event.before) {
            Some(row) => println!("{operation:?} {table} {row:?}"),
            None => println!("{operation:?} {table}"),
        }
        Ok(())
    })? {
        follower.acknowledge(position)?;
    }
    Ok(())
}
