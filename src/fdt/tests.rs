use std::path::{Path, PathBuf};

use proptest::prelude::*;

use super::*;

const CLEAN: &str = "1,AA,8,A,DE,UQ\n1,GR\n2,DE,4,P,NU\n2,FI,0,W,LA\n1,PE,PE\n2,MU,3,U,MU,NU\n2,G2\n3,NU,8,B,HF\n1,ZZ,8,U,NC,DT=E(DATE)\n";

fn field<'a>(fdt: &'a Fdt, name: &str) -> &'a Field {
    fdt.fields().find(|field| field.name == name).unwrap()
}

/// The record's shape, as in `AA AI* AQ[AR AT*]`.
fn shape(fdt: &Fdt) -> String {
    let name = |field: &Field| {
        format!(
            "{}{}",
            field.name,
            if field.multiple.is_some() { "*" } else { "" }
        )
    };
    let item = |item: &Item| match item {
        Item::Field(field) => name(field),
        Item::Periodic(group) => format!(
            "{}[{}]",
            group.name,
            group.fields.iter().map(name).collect::<Vec<_>>().join(" ")
        ),
    };
    fdt.items.iter().map(item).collect::<Vec<_>>().join(" ")
}

#[test]
fn fields_may_be_named_like_options() {
    let fdt = Fdt::parse(CLEAN).unwrap();
    assert_eq!(shape(&fdt), "AA DE FI PE[MU* NU] ZZ");
    assert_eq!(
        (field(&fdt, "FI").length, field(&fdt, "FI").prefix_bytes),
        (0, 2)
    );
    assert!(field(&fdt, "NU").high_order_first && !field(&fdt, "NU").null_suppressed);
    assert_eq!(field(&fdt, "ZZ").mask, Some(Mask::Date));
}

#[test]
fn every_way_of_keeping_an_fdt_gives_the_same_fields() {
    let each_line = |change: fn(&str) -> String| CLEAN.lines().map(change).collect::<String>();
    for text in [
        format!("\u{feff}{}\u{1a}", CLEAN.replace('\n', "\r\n\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "%"),
        CLEAN.replace(',', " ,\t"),
        CLEAN
            .replace("A,DE,UQ", "a,uq,de")
            .replace("NC,DT=E(DATE)", "dt = e(date),NC"),
        CLEAN.replace("0,W", "W"),
        format!("Fields of file 11:\n{CLEAN}"),
        each_line(|line| format!("; it's 100%\n 0{line} ; the user's, 5%\n")),
        each_line(|line| format!("fndef='{line}'\n")),
        format!(
            "//DDKARTE DD *\nADACMP COMPRESS,FILE=11\n* fields\n{}/*\n",
            each_line(|line| format!("ADACMP FNDEF='{line}'  the user's  00010000\n"))
        ),
    ] {
        assert_eq!(Fdt::parse(&text), Fdt::parse(CLEAN), "{text}");
    }
}

#[test]
fn a_mistyped_statement_is_not_taken_for_a_parameter_of_the_utility() {
    for line in ["FNDEF '01,AB,8,A'", "FNDEF:'01,AB,8,A'", "FNDEF 01,AB,8,A"] {
        let parsed = Fdt::parse(&format!("ADACMP FNDEF='01,AA,8,A'\nADACMP {line}"));
        assert_eq!(parsed.unwrap_err().line, 2, "{line}");
    }
}

#[test]
fn every_option_is_known() {
    let fdt = Fdt::parse(
        "1,AA,8,A,DE,UQ,XI,FI,TR\n1,AB,0,A,L4,NV,NB,NC,NN\n1,AC,8,A,SY=OPUSER,CR\n1,AD,14,U,TZ,SY=TIME,DT=E(DATETIME)\n1,AE,2,A,MU(5)\n1,AF,PE (3)\n2,AG,1,A",
    )
    .unwrap();
    let lob = field(&fdt, "AB");
    assert!(
        lob.prefix_bytes == 4
            && lob.unconverted
            && lob.keeps_blanks
            && lob.null_indicator
            && lob.not_null
    );
    assert!(field(&fdt, "AD").utc);
    assert_eq!(field(&fdt, "AE").multiple, Some(Occurs::Times(5)));
    assert!(matches!(&fdt.items[5], Item::Periodic(group) if group.occurs == Occurs::Times(3)));
}

#[test]
fn derived_descriptors_add_no_field() {
    let linux = "S1=AA(1,4)\nS2,UQ = AA(1,6),\n  DE(1,2)\nPH=PHON(AA)\nCN,HE=COLLATING(FI,'de;x=1%',PRIMARY)\nHY,20,A,NU=HYPER(1,AA,DE)\nHO=REFINT(AA,12,XX/DX,UX)";
    let mainframe = "SUBDE='S1=AA(1,4)',SUBFN='S3=AA(1,2)'\nADACMP SUPDE='S2,UQ=AA(1,6),-'\nADACMP 'DE(1,2)'\nSUPFN='S4=AA(1,1),DE(1,1)'\nPHONDE='PH(AA)'\nCOLDE='1,CN=FI'\nHYPDE='2,HY,20,A,MU=AA,DE'";
    for (derived, count) in [(linux, 6), (mainframe, 7)] {
        let fdt = Fdt::parse(&format!("{CLEAN}{derived}")).unwrap();
        assert_eq!(fdt.items, Fdt::parse(CLEAN).unwrap().items);
        assert_eq!(fdt.derived.len(), count);
    }
}

#[test]
fn a_malformed_fdt_is_refused_with_its_line_and_cause() {
    for (text, cause) in [
        ("8,AB,1,A", "not a level"),
        ("1 AB 8 A", "not a level"),
        ("l,AB,1,A", "not a definition"),
        ("2,AB,1,A", "no group on level 1"),
        ("1,A,1,A", "not a field name"),
        ("1,AA,1,A", "defined twice"),
        ("1,AB,8", "must follow the length"),
        ("1,AB,-8,A", "not a length"),
        ("1,AB,99999999999999999999,A", "not a length"),
        ("1,AB,8,X", "none of the formats"),
        ("1,AB,254,A", "at most 253"),
        ("1,AB,16,P", "at most 15"),
        ("1,AB,30,U", "at most 29"),
        ("1,AB,127,B", "at most 126"),
        ("1,AB,3,F", "1, 2, 4 or 8"),
        ("1,AB,2,G", "4 or 8"),
        ("1,AB,8,A,QQ", "not a field option"),
        ("1,AB,8,A,MU(70000)", "at most 65534"),
        ("1,AB,8,A,PE", "belongs on a group"),
        ("1,AB,8,A,NN", "needs NC"),
        ("1,AB,0,A,LA,LB", "not both"),
        ("1,AB,0,P,LA", "formats A and W"),
        ("1,AB,8,A,DT=E(DATE)", "cannot hold"),
        ("1,AB,4,P,DT=E(DATE)", "needs 5 bytes"),
        ("1,AB,8,U,DT=E(DAY)", "one of the masks"),
        ("1,AB", "has no fields"),
        ("1,AB,PE%1,AC,1,A", "has no fields"),
        ("1,AB,PE%2,AC,PE%3,AD,1,A", "cannot hold another"),
        ("S1=XX(1,2)", "not defined"),
        ("S1=AA(1", "not a derived descriptor"),
        ("S1=AA(1,2),\n1,AB,1,A", "no line continues it"),
        ("FNDEF='1,AB,1,A", "two apostrophes"),
        ("ADACMP FNDEF=1,AB,1,A", "two apostrophes"),
        ("ADACMP FNDFE='1,AB,1,A'", "none of FNDEF="),
    ] {
        let error = Fdt::parse(&format!("1,AA,8,A\r\n\r\n{text}")).unwrap_err();
        assert!(
            error.line == 3 && error.cause.contains(cause),
            "{text}: {error}"
        );
    }
    assert!(
        Fdt::parse("; nothing\n")
            .unwrap_err()
            .cause
            .contains("no field")
    );
}

#[test]
fn limits_are_refused() {
    let letters = || ('A'..='Z').chain('a'..='z');
    let lines: Vec<String> = letters()
        .flat_map(|a| {
            letters()
                .chain('0'..='9')
                .map(move |b| format!("1,{a}{b},1,A\n"))
        })
        .collect();
    assert_eq!(
        Fdt::parse(&lines[..MAX_DEFINITIONS].concat())
            .unwrap()
            .items
            .len(),
        MAX_DEFINITIONS
    );
    assert_eq!(
        Fdt::parse(&lines.concat()).unwrap_err().line,
        MAX_DEFINITIONS + 1
    );
    let long = " ".repeat(MAX_TEXT_BYTES + 1);
    assert!(Fdt::parse(&long).unwrap_err().cause.contains("limit"));
    assert!(Ddm::parse(&long).unwrap_err().cause.contains("limit"));
}

const DDM: &str = "\
DB: 000 FILE: 007  - PAY                          DEFAULT SEQUENCE:
TYPE: ADABAS

T L DB Name                              F Leng  S D Remark
- - -- --------------------------------  - ----  - - ------------------------
  1 AA INITIAL                           A    1  N
  1 AA SURNAME                           A   20  N D a remark
       HD=FAMILY/NAME
  1 AB N@BORN                            I    2
  1 AB BORN                              D    6
P 1 AC PAYMENT                                       N is no format here
M 2 AD PAY-AMT                           P  7,2  N
  2 AE PAID-AT                           T
  1 S1 BOTH                              A   24  N S
******DDM OUTPUT TERMINATED******
";
const DDM_FDT: &str = "1,AA,20,A\n1,AB,4,P,NC\n1,AC,PE\n2,AD,4,P,MU\n2,AE,7,P\n1,AF,1,A";

#[test]
fn a_ddm_gives_names_scale_and_dates_but_no_lengths() {
    for ddm in [
        DDM.to_owned(),
        format!(
            "\u{feff}Our DDM\r\n{}",
            DDM.replace('\n', "\r\n").replace("  ", "\t")
        ),
    ] {
        assert_eq!(Ddm::parse(&ddm).unwrap().name.as_deref(), Some("PAY"));
        let fdt = Fdt::parse_with_ddm(DDM_FDT, Some(&ddm)).unwrap();
        let found: Vec<_> = fdt
            .fields()
            .map(|f| (f.long_name.as_deref(), f.length, f.scale, f.mask))
            .collect();
        assert_eq!(
            found,
            [
                (Some("SURNAME"), 20, 0, None),
                (Some("BORN"), 4, 0, Some(Mask::NatDate)),
                (Some("PAY-AMT"), 4, 2, None),
                (Some("PAID-AT"), 7, 0, Some(Mask::NatTime)),
                (None, 1, 0, None)
            ]
        );
    }
}

#[test]
fn a_wrong_ddm_is_refused_with_its_line_and_cause() {
    for (from, to, line, cause) in [
        ("ADABAS", "SQL", 2, "not for Adabas"),
        ("1 AA SURNAME", "1 XX SURNAME", 7, "not a field of the FDT"),
        ("A   20", "N   20", 7, "text in the FDT"),
        ("A   20", "Z   20", 7, "none of the formats"),
        ("7,2", "7.2.1", 12, "not a length"),
        ("7,2", "", 12, "length is missing"),
        ("M 2 AD", "G 2 AD", 12, "a field in the FDT"),
        ("******DDM", "DB: 1 FILE: 2 - NEXT", 15, "second DDM"),
    ] {
        let error = Fdt::parse_with_ddm(DDM_FDT, Some(&DDM.replace(from, to))).unwrap_err();
        assert!(
            error.text == "DDM" && error.line == line && error.cause.contains(cause),
            "{to}: {error}"
        );
    }
}

#[test]
fn options_survive_as_attributes() {
    let changed = RecordOptions {
        encoding: Encoding::named("Latin-1").unwrap(),
        wide_encoding: WideEncoding::Utf16,
        byte_order: ByteOrder::Big,
        count_bytes: 2,
        null_indicator: NullIndicator::After,
        empty_groups: EmptyGroups::Never,
        header_bytes: 8,
        binary_high_first: true,
        ibm_floats: true,
        always_counted: true,
        dates_as_numbers: true,
    };
    assert_eq!(changed.encoding.name(), "iso-8859-1");
    for options in [changed, RecordOptions::default()] {
        let attributes = options.to_attributes();
        assert!(attributes.iter().any(|(name, _)| name == "fdt.byte_order"));
        assert_eq!(RecordOptions::from_attributes(&attributes), Ok(options));
    }
    for (name, value) in [
        ("fdt.encoding", "cp037"),
        ("fdt.count_bytes", "3"),
        ("fdt.future", "yes"),
    ] {
        assert!(
            RecordOptions::from_attributes(&[(name.into(), value.into())]).is_err(),
            "{name}"
        );
    }
}

fn samples() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/adabas");
    if !folder.is_dir() {
        // Not eprintln!, which the test harness hides.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            b"SKIPPED: ../shared/data/adabas is absent\n",
        )
        .unwrap();
        return None;
    }
    Some(folder)
}

#[test]
fn published_definitions_are_read() {
    let Some(folder) = samples() else { return };
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let employees =
        "AA AC AE AD AF AG AH AI* AJ AK AL AN AM AO AP AQ[AR AS AT*] AU AV AW[AX AY] AZ*";
    for (fdt, ddm, expected) in [
        (
            "adabas-go-api/Data_Designer.fdt",
            None,
            "TA AB AC AD RF RD RN RB RO DF DD MA[MB MC MD ML MT MY MR] ZB*",
        ),
        (
            "adabas-go-api/fdtTest11.txt",
            Some("adabas-go-api/Empl-MassLoad.systrans"),
            employees,
        ),
        (
            "adabas-go-api/fdtTest11.txt",
            Some("adabas-go-api/EmployeeX.systrans"),
            employees,
        ),
        (
            "adabas-go-api/fdtTest9.txt",
            None,
            "AA AC AD AE BA BB BC CA DA EA F0[FA* FB FC FD FE FF FG FH FI*] I0[IA* IB IC ID IE IF IG IH II IJ*] JA KA L0[LA LB LC*] MA NA NB O0[OA OB] PA* QA RA S0[SA SB SC*] TC TU*",
        ),
        (
            "oracle-to-adabas-sync/LEDGER.fdt",
            Some("oracle-to-adabas-sync/LEDGER.NSD"),
            "AA AB AC AD AE AF AG",
        ),
        (
            "oracle-to-adabas-sync/TRAFFINE.fdt",
            Some("oracle-to-adabas-sync/TRAFFINE.NSD"),
            "AA AB AC AD AE AF AG AH* AP[AQ AR AS]",
        ),
    ] {
        let parsed = Fdt::parse_with_ddm(&read(fdt), ddm.map(read).as_deref()).unwrap();
        assert_eq!(shape(&parsed), expected);
        assert!(
            parsed
                .fields()
                .all(|field| field.long_name.is_some() == ddm.is_some()),
            "{fdt}"
        );
    }
    for (file, name, views, scaled) in [
        (
            "education-package/CRUISE.NSD",
            "CRUISE",
            15,
            Some(("PRICE-1W", 3)),
        ),
        (
            "education-package/CRUISE2.NSD",
            "CRUISE2",
            15,
            Some(("PRICE-1W", 3)),
        ),
        (
            "education-package/YACHT.NSD",
            "YACHT",
            10,
            Some(("LENGTH", 2)),
        ),
        (
            "natls/CompleteDdm.NSD",
            "COMPLETE-DDM",
            18,
            Some(("NUMERIC-WITH-FLOATING", 7)),
        ),
        (
            "natls/SuperdescriptorChildReference.NSD",
            "COMPLETE-DDM",
            3,
            None,
        ),
        (
            "oracle-to-adabas-sync/TRAFFINE.NSD",
            "TRAFFINE",
            12,
            Some(("AMOUNT", 2)),
        ),
        ("adabas-go-api/vehicles.systrans", "VEHICLES", 14, None),
    ] {
        let ddm = Ddm::parse(&read(file)).unwrap();
        assert_eq!(
            (ddm.name.as_deref(), ddm.views.len()),
            (Some(name), views),
            "{file}"
        );
        let mut scales = ddm
            .views
            .iter()
            .filter_map(|view| Some((view.long_name.as_str(), view.value?.scale)));
        assert_eq!(scales.find(|(_, scale)| *scale > 0), scaled, "{file}");
    }
    let error = Ddm::parse(&read("natls/InvalidLevel.NSD")).unwrap_err();
    assert!(
        error.line == 15 && error.cause.contains("not a level"),
        "{error}"
    );
}

/// A valid text with a few pieces cut out and others put in.
fn damaged(text: &'static str) -> impl Strategy<Value = String> {
    let piece = "[0-9,;%='()* \n.@-]{0,3}|FNDEF='|ADACMP |PE|MU\\(|DT=E\\(|\\*S\\*\\*|\\*C\\*\\*|TYPE:|\\PC{1,2}";
    prop::collection::vec((0..text.len(), 0..6usize, piece), 1..6).prop_map(move |edits| {
        let mut chars: Vec<char> = text.chars().collect();
        for (at, cut, piece) in edits {
            let at = at.min(chars.len());
            chars.splice(at..(at + cut).min(chars.len()), piece.chars());
        }
        chars.into_iter().collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn damaged_text_is_read_or_refused_at_one_of_its_lines(fdt in damaged(CLEAN), ddm in damaged(DDM)) {
        for (text, result) in [(&fdt, Fdt::parse(&fdt)), (&ddm, Fdt::parse_with_ddm(DDM_FDT, Some(&ddm)))] {
            match result {
                Ok(parsed) => prop_assert!(parsed.fields().count() > 0),
                Err(error) => prop_assert!((1..=text.lines().count()).contains(&error.line)),
            }
        }
    }
}
