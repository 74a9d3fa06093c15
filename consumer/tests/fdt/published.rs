//! Records that Software AG's Go library read from real databases. Only their values are
//! published, so the bytes are this test's.

use std::io::Write;
use std::path::Path;

use serde_json::Value as Json;
use tapline::fdt::{ByteOrder, Encoding, RecordOptions};

use crate::encoder::{binary, counted, natural_days, packed, padded, unpacked};
use crate::mirror::{Mirror, file};

fn sample(name: &str) -> Option<String> {
    let folder =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/adabas/adabas-go-api");
    if !folder.is_dir() {
        // Not eprintln!, which the test harness hides.
        let line = format!("SKIPPED: ../shared/data/adabas is absent, so {name} is not decoded\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        return None;
    }
    Some(std::fs::read_to_string(folder.join(name)).unwrap())
}

/// Some of the files lack a comma between a bracket and the next key.
fn records(json: &str) -> Vec<Json> {
    serde_json::from_str(&json.replace("]\"", "],\"").replace("}\"", "},\"")).unwrap()
}

/// The value under one of these column names, in whichever plain group it stands.
fn find<'a>(record: &'a Json, names: &[&str]) -> Option<&'a Json> {
    record
        .as_object()?
        .iter()
        .find_map(|(key, value)| match value.is_object() {
            true => find(value, names),
            false => names
                .contains(&key.to_lowercase().replace('-', "_").as_str())
                .then_some(value),
        })
}

fn get<'a>(record: &'a Json, column: &str) -> &'a Json {
    let other_name = match column {
        "personnel_id" => "personnnel_id",
        "middle_name" => "middle_i",
        "zip" => "post_code",
        "lang" => "language",
        same => same,
    };
    find(record, &[column, other_name]).unwrap_or_else(|| panic!("no {column}"))
}

/// An EMPLOYEES record. A mainframe has other signs, and gives an empty group one occurrence.
fn employee(record: &Json, mainframe: bool) -> Vec<u8> {
    let text = |value: &Json, length| padded(value.as_str().unwrap_or(""), length);
    let digits = |value: &Json| value.as_u64().unwrap_or(0).to_string();
    let (zone, plus) = if mainframe { (0xf, 0xf) } else { (3, 0xc) };
    let p = |value: &Json, length| packed(&digits(value), plus, length);
    let u = |value: &Json, length| unpacked(&digits(value), zone, zone, length);
    let inner =
        |occurrence: &Json, column: &str| find(occurrence, &[column]).cloned().unwrap_or_default();
    let each = |values: &Json, encode: &dyn Fn(&Json) -> Vec<u8>| {
        let values = values.as_array().map_or(&[][..], Vec::as_slice);
        counted(
            values
                .iter()
                .chain((mainframe && values.is_empty()).then_some(&Json::Null))
                .map(encode),
        )
    };
    let texts = |columns: &[(&str, usize)]| {
        columns
            .iter()
            .flat_map(|&(column, length)| text(get(record, column), length))
            .collect()
    };
    [
        texts(&[
            ("personnel_id", 8),
            ("first_name", 20),
            ("name", 20),
            ("middle_name", 20),
            ("mar_stat", 1),
            ("sex", 1),
        ]),
        vec![0, 0],
        p(get(record, "birth"), 4),
        each(get(record, "address_line"), &|line| text(line, 20)),
        texts(&[
            ("city", 20),
            ("zip", 10),
            ("country", 3),
            ("area_code", 6),
            ("phone", 15),
            ("dept", 6),
            ("job_title", 25),
        ]),
        each(get(record, "income"), &|income| {
            let bonus = each(&inner(income, "bonus"), &|bonus| p(bonus, 5));
            [
                text(&inner(income, "curr_code"), 3),
                p(&inner(income, "salary"), 5),
                bonus,
            ]
            .concat()
        }),
        u(get(record, "leave_due"), 2),
        u(get(record, "leave_taken"), 2),
        each(get(record, "leave_booked"), &|leave| {
            [
                u(&inner(leave, "leave_start"), 8),
                u(&inner(leave, "leave_end"), 8),
            ]
            .concat()
        }),
        each(get(record, "lang"), &|language| text(language, 3)),
    ]
    .concat()
}

fn shown(value: &Json) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), |text| format!("'{text}'"))
}

/// Checks the named columns of one row and, where a name holds a list, its child rows. Gives the rows seen.
fn check_row(mirror: &Mirror, table: &str, key: &[i64], source: &Json, columns: &str) -> usize {
    let mut rows = 1;
    for column in columns.split(' ') {
        let value = get(source, column);
        let Some(occurrences) = value.as_array() else {
            assert_eq!(
                mirror.value(table, key, column),
                Some(&*shown(value)),
                "{key:?} {column}"
            );
            continue;
        };
        for (occurrence, value) in (1..).zip(occurrences) {
            let (table, key) = (format!("t_{column}"), [key, &[occurrence]].concat());
            rows += match column {
                "income" => check_row(mirror, &table, &key, value, "curr_code salary bonus"),
                "leave_booked" => check_row(mirror, &table, &key, value, "leave_start leave_end"),
                _ => check_row(
                    mirror,
                    &table,
                    &key,
                    &serde_json::json!({ column: value }),
                    column,
                ),
            };
        }
    }
    rows
}

#[test]
fn the_employees_come_out_as_published() {
    const COLUMNS: &str = "personnel_id first_name name middle_name mar_stat sex address_line city zip country \
                           area_code phone dept job_title income leave_due leave_taken leave_booked lang";
    for (name, mainframe) in [("osallread.json", false), ("mfread.json", true)] {
        let Some(json) = sample(name) else { return };
        let (fdt, ddm) = (
            sample("fdtTest11.txt").unwrap(),
            sample("Empl-MassLoad.systrans"),
        );
        let byte_order = if mainframe {
            ByteOrder::Big
        } else {
            ByteOrder::Little
        };
        let mut mirror = Mirror::new(&file(
            &fdt,
            ddm.as_deref(),
            RecordOptions {
                byte_order,
                ..Default::default()
            },
        ));
        let (records, mut rows) = (records(&json), 0);
        assert_eq!(records.len(), 20);
        for (isn, record) in (1..).zip(&records) {
            mirror
                .insert(isn as u64, &employee(record, mainframe))
                .unwrap();
            rows += check_row(&mirror, "t", &[isn], record, COLUMNS);
            let birth = mirror.value("t", &[isn], "birth").unwrap();
            let parts: Vec<i64> = birth.split('-').map(|part| part.parse().unwrap()).collect();
            assert_eq!(
                natural_days(parts[0], parts[1], parts[2]),
                *get(record, "birth")
            );
        }
        assert_eq!(
            mirror.rows.len(),
            rows,
            "{name}: rows that the records do not have"
        );
    }
}

#[test]
fn every_format_comes_out_as_published() {
    let Some(json) = sample("field_Types_LittleEndian.json") else {
        return;
    };
    let fields = "S1,1,F S2,2,F S4,4,F S8,8,F U1,1,B U2,2,B U4,4,B U8,8,B F4,4,G F8,8,G PA,5,P PF,7,P UP,7,U \
                  AF,20,A AS,0,A A2,0,A,LA AB,0,A,LB WF,50,W WU,0,W WL,0,W,LA W4,0,W,L4";
    let fdt: String = fields
        .split(' ')
        .map(|field| format!("1,{field}\n"))
        .collect();
    let mut mirror = Mirror::new(&file(
        &fdt,
        None,
        RecordOptions {
            byte_order: ByteOrder::Little,
            ..Default::default()
        },
    ));
    for (isn, record) in (1..).zip(&records(&json)) {
        let (mut bytes, mut expected) = (Vec::new(), Vec::new());
        for field in fields.split(' ') {
            let items: Vec<&str> = field.split(',').collect();
            let (value, length) = (
                get(record, &items[0].to_lowercase()),
                items[1].parse().unwrap(),
            );
            let prefixed = |width| {
                let text = value.as_str().unwrap().as_bytes();
                [&binary((text.len() + width) as i128, width, false), text].concat()
            };
            bytes.extend(match (&items[2..], length) {
                (["F" | "B"], _) => binary(value.as_i64().unwrap().into(), length, false),
                (["G"], 4) => (value.as_f64().unwrap() as f32).to_le_bytes().to_vec(),
                (["G"], _) => value.as_f64().unwrap().to_le_bytes().to_vec(),
                (["P"], _) => packed(&value.to_string(), 0xc, length),
                (["U"], _) => unpacked(&value.to_string(), 3, 3, length),
                ([_], 0) => prefixed(1),
                ([_, "LA"], _) => prefixed(2),
                ([_, _], _) => prefixed(4),
                _ => padded(value.as_str().unwrap(), length),
            });
            expected.push(if items[2] == "G" {
                format!("{:?}", value.as_f64().unwrap())
            } else {
                shown(value)
            });
        }
        mirror.insert(isn as u64, &bytes).unwrap();
        assert_eq!(mirror.rows[&("t".into(), vec![isn])], expected);
    }
    assert_eq!(mirror.rows.len(), 2);
}

#[test]
fn cyrillic_text_comes_out_as_published() {
    let Some(json) = sample("cyrilic2.json") else {
        return;
    };
    let options = RecordOptions {
        encoding: Encoding::named("iso-8859-5").unwrap(),
        ..Default::default()
    };
    let mut mirror = Mirror::new(&file("1,AA,0,A", None, options));
    for (isn, record) in (1..).zip(&records(&json)) {
        // ISO 8859-5 has Unicode's order of letters.
        let byte = |character| match character {
            '№' => 0xf0,
            'Ё'..='џ' => (character as u32 - 0x360) as u8,
            _ => character as u8,
        };
        let text: Vec<u8> = record["cyrilic"]
            .as_str()
            .unwrap()
            .chars()
            .map(byte)
            .collect();
        mirror
            .insert(isn as u64, &[vec![text.len() as u8 + 1], text].concat())
            .unwrap();
        assert_eq!(
            mirror.value("t", &[isn], "AA"),
            Some(&*shown(&record["cyrilic"]))
        );
    }
    assert_eq!(mirror.rows.len(), 20);
}
