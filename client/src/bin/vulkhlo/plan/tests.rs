use super::*;

const CLEAN: &str = "id,lower,upper,size\na,0,2,400\nb,1,3,100\nc,2,4,300\n";
const PLANNED: &str = "id,lower,upper,size,offset\na,0,2,400,0\nb,1,3,100,400\nc,2,4,300,0\n";
const FULL: &str = "id,lower,upper,size,alignment,offset,alias_of,alias_offset\n\
    x,0,2,4*B*S,8,,,\n\"y,1\",1,5,\"max(S - 3, 2) * (B + 1)\",2,,,\nz,1,3,B,4,,x,4\nw,4,6,0x10,1,3,,\n";

fn plan_for(goal: &Goal, file: impl AsRef<[u8]>) -> Result<String> {
    let answer = goal.answer(&Table::parse(file.as_ref())?)?;
    Ok(String::from_utf8(table::write(&answer.problem, &answer.plan)?).unwrap())
}

fn plan(file: impl AsRef<[u8]>) -> Result<String> {
    plan_for(&Goal::default(), file)
}

fn sizes(text: &str) -> Option<SymbolValues> {
    Some(parse_sizes(text).unwrap())
}

#[test]
fn variants_read_like_the_clean_file() {
    let utf16 = |bytes_of: fn(u16) -> [u8; 2]| format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes_of).collect();
    let texts = [
        CLEAN.into(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace('\n', "\n\n,,,\n \n"),
        CLEAN.replace("400", "400.0").replace("100", "\"100\""),
        CLEAN.replace("id,lower,upper,size", "ID,Lower,UPPER,Size"),
        format!("sep=,\nBuffers; by size, \"lower\n\n{CLEAN}# the end\n"),
        "size,note,upper,id,lower\n400,,2,a,0\n100,x,3,b,1\n300,,4,c,2\n".into(),
        "Buffer ID,start,end,size\na,0,1,400\nb,1,2,100\nc,2,3,300\n".into(),
    ];
    for file in texts.map(String::into_bytes).into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        assert_eq!(plan(&file).unwrap(), PLANNED, "{:?}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn a_bad_row_is_named_with_its_line() {
    let deep = format!("d,0,1,{}1", "(".repeat(500));
    for (row, expected) in [
        ("d,0,1,-4", "buffer \"d\": its size is negative: -4"),
        ("d,3,1,4", "buffer \"d\": its lifetime is reversed"),
        ("d,-1,1,4", "buffer \"d\": lower \"-1\": it is negative"),
        ("b,0,1,4", "buffer \"b\": duplicate id: line 4 has it too"),
        ("d,0,1,4*N", "buffer \"d\": the symbolic size N is not bound\n  help: give its value, as in --set N=1"),
        ("d,0,1,9223372036854775807*2", "buffer \"d\": a size overflows"),
        ("d,0,1,9223372036854775808", "the number overflows"),
        ("d,0,1,1,024", "the row has 5 cells, but the header has 4"),
        ("d,0,1,\"1,024\"", "no thousands separator"),
        ("d,0,1,1.000", "size \"1.000\": it is not a whole number"),
        ("d,0,1,1.05E+06", "it is not a whole number"),
        ("d,0,1,4*(2+", "expected a number or a symbol at the end"),
        ("d,0,1,\"pow(2,3)\"", "pow is not one of"),
        ("d,0,1", "buffer \"d\": the row has no size"),
        ("d,0,1,\"4\ne,0,1,4", "a double quote is opened, but not closed"),
        ("Total,3,9,800", "the last row is the total of the others"),
        (",0,1,4", "the row has no id"),
        (&deep, "nested parentheses"),
    ] {
        let message = plan(format!("Title\r\n{CLEAN}\r\n\n{row}\n")).unwrap_err().to_string();
        assert!(message.starts_with("8: ") && message.contains(expected), "{message}");
    }
}

#[test]
fn a_bad_header_is_explained() {
    for (file, expected) in [
        ("\n", "the file is empty"),
        ("a,0,2,400\n", "no header was found"),
        ("Title\nid;lower;last;size\n", "2: the header has no column upper"),
        ("id,lower,upper,end,size\n", "1: two columns give the upper; the second is \"end\""),
        ("PK\u{3}\u{4}", "the file is a workbook or an archive"),
        ("id,lower,upper,size,alias_of\na,0,1,1,b\n", "2: alias_of names \"b\", but no row has that id"),
    ] {
        let message = plan(file).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn ignored_columns_and_symbols_are_pointed_out() {
    let table = Table::parse(b"lower,upper,size,aligment\n0,1,S,8\n").unwrap();
    assert_eq!(table.remarks, ["the column \"aligment\" is ignored"]);
    assert_eq!(Goal { set: sizes("S=1,s=2"), ..Goal::default() }.remarks(&table), ["no size has the symbol \"s\""]);
}

#[test]
fn expressions_follow_the_usual_precedence() {
    for (text, expected) in [
        ("2 + 3*S", 23),
        ("(2 + 3) * S", 35),
        ("20 - S - 3", 10),
        ("-S + 9", 2),
        ("floordiv(S, 2) + 10*ceildiv(S, 2) + 100*mod(S, 4)", 343),
        ("min(S, 5) * max(S*S, 0x20)", 245),
    ] {
        assert_eq!(size::parse_size(text).unwrap().eval(&sizes("S=7").unwrap()).unwrap(), expected, "{text}");
    }
}

#[test]
fn a_plan_is_resolved_at_the_set_values_and_reads_back() {
    let goal = Goal { hint: sizes("B=2,S=128"), set: sizes("S=10"), ..Goal::default() };
    let planned = plan_for(&goal, FULL).unwrap();
    let expected = "id,lower,upper,size,alignment,alias_of,alias_offset,offset\n\
        x,0,2,80,8,,,0\n\"y,1\",1,5,21,2,,,80\nz,1,3,2,4,x,4,4\nw,4,6,16,1,,,3\n";
    assert_eq!(planned, expected);
    assert_eq!(plan(&planned).unwrap(), planned);
}

#[test]
fn a_missed_capacity_says_whether_that_is_proved() {
    let file = "lower,upper,size\n0,1,2\n0,2,2\n1,3,1\n1,4,1\n2,4,1\n2,3,1\n3,5,2\n4,5,2\n";
    let message = |time_limit| {
        plan_for(&Goal { capacity: Some(4), time_limit, ..Goal::default() }, file).unwrap_err().to_string()
    };
    assert!(message(None).starts_with("it is proved that no plan fits in 4 bytes; the best plan found takes 5"));
    assert!(message(Some(Duration::ZERO)).starts_with("the time ran out before a plan in 4 bytes"));
}

#[test]
fn ids_stay_text_in_a_spreadsheet() {
    let planned = plan("id,lower,upper,size\n=1+1,0,1,1\n-7,1,2,1\n@a,2,3,1\n'b,3,4,1\n").unwrap();
    assert_eq!(planned, "id,lower,upper,size,offset\n'=1+1,0,1,1,0\n-7,1,2,1,0\n'@a,2,3,1,0\n'b,3,4,1,0\n");
    assert_eq!(plan(&planned).unwrap(), planned);
}

#[test]
fn option_values() {
    assert_eq!(["4096", "4KiB", "2 MiB"].map(parse_bytes), [Ok(4096), Ok(4096), Ok(2 << 20)]);
    assert!(["-1", "1MB", "1.5GiB", "99999999999999GiB"].iter().all(|text| parse_bytes(text).is_err()));
    assert_eq!(parse_seconds("0.5"), Ok(Duration::from_millis(500)));
    assert!(["-1", "nan", "inf"].iter().all(|text| parse_seconds(text).is_err()));
}

/// Every file gives an error that is not a bug of ours, or a checked plan.
#[test]
fn mutation_of_plan_tables() {
    let goal = Goal { hint: sizes("B=2,S=16"), set: sizes("S=5"), work: Some(20_000), ..Goal::default() };
    let planned = std::cell::Cell::new(0);
    vulkhlo_fuzz::run(&[CLEAN, PLANNED, FULL], 3000, |file| {
        let outcome = plan_for(&goal, file).map(|_| planned.set(planned.get() + 1));
        outcome.inspect_err(|error| assert_ne!(error.kind(), vulkhlo::ErrorKind::Internal, "{error}"))
    });
    assert!(planned.get() > 100, "only {} mutants reached the planner", planned.get());
}
