//! An event as a line. All that is the same for a table or a transaction is spelt once.

use std::collections::HashMap;
use std::io::Write;

use tapline::Position;

use super::value::{self, Style};
use crate::{ChangeEvent, EventTable, Image, Operation, Stamp, Value};

pub(super) const LINE_START: &[u8] = br#"{"before":"#;

#[derive(Default)]
pub(super) struct Encoder {
    /// The last part of the source's URL.
    database: String,
    /// By their ids.
    tables: Vec<Option<Table>>,
    /// Each table's place in `orders`, which all its definitions share.
    places: HashMap<(Option<String>, String), usize>,
    /// A table's last transaction, by its number, and how many events it had in that.
    orders: Vec<(u64, u64)>,
    transaction: Transaction,
}

struct Table {
    /// `,"name":` for each column.
    columns: Vec<(Vec<u8>, Style)>,
    /// From `,"source":` up to the value of `snapshot`.
    source: Vec<u8>,
    place: usize,
}

#[derive(Default)]
struct Transaction {
    of: Option<(Position, u64, u64)>,
    number: u64,
    events: u64,
    /// The rest of `source`, up to the value of `transaction`.
    source: Vec<u8>,
    /// That value, up to the one of `total_order`.
    block: Vec<u8>,
    /// All that follows `op`.
    end: Vec<u8>,
}

impl Encoder {
    pub fn new(source: &str) -> Self {
        let path = source.split('?').next().unwrap_or_default();
        Self {
            database: path
                .rsplit(['/', ':'])
                .next()
                .unwrap_or_default()
                .to_owned(),
            ..Self::default()
        }
    }

    /// Starts afresh, as when events are about to come again.
    pub fn forget(&mut self) {
        *self = Self {
            database: std::mem::take(&mut self.database),
            ..Self::default()
        };
    }

    #[inline]
    pub fn encode(&mut self, event: &ChangeEvent<'_>, out: &mut Vec<u8>) {
        if !matches!(self.tables.get(event.table.id), Some(Some(_))) {
            self.prepare(event.table);
        }
        let table = self.tables[event.table.id].as_ref().expect("prepared");
        let transaction = &mut self.transaction;
        transaction.turn_to(event.stamp);

        out.extend_from_slice(LINE_START);
        table.row(event.before, false, out);
        out.extend_from_slice(br#","after":"#);
        table.row(event.after, true, out);
        out.extend_from_slice(&table.source);
        out.extend_from_slice(match event.operation {
            Operation::Load => br#""true""#,
            _ => br#""false""#,
        });
        out.extend_from_slice(&transaction.source);
        if let Operation::Load | Operation::Gap | Operation::Reload | Operation::Drop =
            event.operation
        {
            out.extend_from_slice(b"null");
        } else {
            let order = &mut self.orders[table.place];
            if order.0 != transaction.number {
                *order = (transaction.number, 0);
            }
            order.1 += 1;
            transaction.events += 1;
            out.extend_from_slice(&transaction.block);
            value::integer(transaction.events, out);
            out.extend_from_slice(br#","data_collection_order":"#);
            value::integer(order.1, out);
            out.push(b'}');
        }
        out.extend_from_slice(operation(event.operation).as_bytes());
        out.extend_from_slice(&transaction.end);
    }

    #[cold]
    fn prepare(&mut self, table: &EventTable) {
        let columns = table.columns.iter().map(|column| {
            let mut name = vec![b','];
            value::text(column.name.as_bytes(), &mut name);
            name.push(b':');
            (name, Style::of(column))
        });
        let mut source = br#","source":{"#.to_vec();
        for (field, text) in [
            ("version", env!("CARGO_PKG_VERSION")),
            ("connector", "tapline"),
            ("name", &self.database),
            ("db", &self.database),
            ("schema", table.namespace.as_deref().unwrap_or("public")),
            ("table", &table.name),
        ] {
            let _ = write!(source, r#""{field}":"#);
            value::text(text.as_bytes(), &mut source);
            source.push(b',');
        }
        source.extend_from_slice(br#""snapshot":"#);
        let name = (table.namespace.clone(), table.name.clone());
        let place = *self.places.entry(name).or_insert_with(|| {
            self.orders.push((0, 0));
            self.orders.len() - 1
        });
        if self.tables.len() <= table.id {
            self.tables.resize_with(table.id + 1, || None);
        }
        self.tables[table.id] = Some(Table {
            columns: columns.collect(),
            source,
            place,
        });
    }
}

impl Table {
    /// A value that the source did not send has a placeholder in a new row, and is left out of an old.
    #[inline]
    fn row(&self, image: Option<Image<'_>>, is_new: bool, out: &mut Vec<u8>) {
        let Some(image) = image else {
            return out.extend_from_slice(b"null");
        };
        let start = out.len();
        for ((name, style), value) in self.columns.iter().zip(image.values()) {
            if is_new || !matches!(value, Value::Unchanged) {
                out.extend_from_slice(name);
                value::put(value, *style, out);
            }
        }
        match out.get_mut(start) {
            Some(first_comma) => *first_comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
    }
}

impl Transaction {
    #[inline]
    fn turn_to(&mut self, stamp: &Stamp) {
        let of = Some((stamp.position, stamp.token, stamp.commit_time));
        if std::mem::replace(&mut self.of, of) != of {
            self.spell(stamp);
        }
    }

    fn spell(&mut self, stamp: &Stamp) {
        (self.number, self.events) = (self.number + 1, 0);
        let now = jiff::Timestamp::now().as_microsecond().cast_unsigned();
        let (source, block, end) = (&mut self.source, &mut self.block, &mut self.end);
        source.clear();
        times(
            Some(stamp.commit_time).filter(|&it| it != 0).unwrap_or(now),
            source,
        );
        source.extend_from_slice(br#","txId":"#);
        match stamp.token {
            0 => source.extend_from_slice(b"null"),
            token => value::integer(token, source),
        }
        if !stamp.user.is_empty() {
            source.extend_from_slice(br#","user":"#);
            value::text(stamp.user.as_bytes(), source);
        }
        source.extend_from_slice(br#","position":""#);
        let position = source.len();
        let _ = write!(source, "{}", stamp.position);

        block.clear();
        block.extend_from_slice(br#"{"id":""#);
        // Debezium's readers take what precedes a colon for the transaction.
        let without_colon = |&byte: &u8| if byte == b':' { b'-' } else { byte };
        block.extend(source[position..].iter().map(without_colon));
        block.extend_from_slice(br#"","total_order":"#);
        source.extend_from_slice(br#""},"transaction":"#);

        end.clear();
        times(now, end);
        end.extend_from_slice(b"}\n");
    }
}

fn times(microseconds: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(br#","ts_ms":"#);
    value::integer(microseconds / 1000, out);
    out.extend_from_slice(br#","ts_us":"#);
    value::integer(microseconds, out);
}

/// What Debezium has no letter for is a message.
#[inline]
fn operation(operation: Operation) -> &'static str {
    macro_rules! message {
        ($prefix:literal) => {
            concat!(
                r#","op":"m","message":{"prefix":"tapline."#,
                $prefix,
                r#"","content":""}"#
            )
        };
    }
    match operation {
        Operation::Load => r#","op":"r""#,
        Operation::Insert => r#","op":"c""#,
        Operation::Update => r#","op":"u""#,
        Operation::Delete => r#","op":"d""#,
        Operation::Truncate => r#","op":"t""#,
        Operation::DeleteAbove => message!("delete_above"),
        Operation::Gap => message!("gap"),
        Operation::Reload => message!("reload"),
        Operation::Drop => message!("drop"),
    }
}
