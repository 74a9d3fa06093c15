//! A target that knows how many rows each table has, exactly: `own_target SOURCE STATE_FILE`.
//!
//! All that it holds fits in its bookmark, so tapline stores that together with the position.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tapline_consumer::{ChangeEvent, Error, ErrorKind, Operation, Options, Progress, Result};
use tapline_consumer::{Sink, Stop, replicate_to};

struct RowCounts {
    state_file: PathBuf,
    rows: BTreeMap<String, i64>,
}

impl Sink for RowCounts {
    fn name(&self) -> String {
        "row-counts".to_owned()
    }

    fn state_file(&mut self, _source: &str) -> Result<PathBuf> {
        Ok(self.state_file.clone())
    }

    fn resume(&mut self, bookmark: Option<&str>) -> Result<()> {
        self.rows = serde_json::from_str(bookmark.unwrap_or("{}"))
            .map_err(|error| Error::new(ErrorKind::Target, error.to_string()))?;
        Ok(())
    }

    fn write(&mut self, event: &ChangeEvent<'_>) -> Result<()> {
        let name = match &event.table.namespace {
            Some(schema) => format!("{schema}.{}", event.table.name),
            None => event.table.name.clone(),
        };
        let rows = self.rows.entry(name).or_default();
        match event.operation {
            Operation::Load | Operation::Insert => *rows += 1,
            Operation::Delete => *rows -= 1,
            Operation::Reload | Operation::Truncate | Operation::Drop => *rows = 0,
            // A reload follows a gap.
            Operation::Update | Operation::Gap => {}
            Operation::DeleteAbove => {
                let message = "the source does not say how many rows are gone";
                return Err(Error::new(ErrorKind::Target, message));
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<String> {
        let counts = serde_json::json!(self.rows).to_string();
        println!("{counts}");
        Ok(counts)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let source = arguments.next().ok_or("name a source")?.parse()?;
    let sink = RowCounts {
        state_file: arguments.next().ok_or("name a state file")?.into(),
        rows: BTreeMap::new(),
    };
    let options = Options {
        once: true,
        ..Options::default()
    };
    replicate_to(
        &source,
        sink,
        &options,
        &Progress::default(),
        &Stop::default(),
    )
    .await?;
    Ok(())
}
