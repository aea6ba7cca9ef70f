//! Traces as people save them.

use headrace_replay::read::{ServingRequest, Trace};

const AZURE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens
2024-03-13 13:00:00.2500000,1200,7
2024-03-14 13:00:01.5000000,30,0
";
const BURST_GPT: &str = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type
5,A,1200,7,1207,API log
86406.25,B,30,0,30,API log
";
const MOONCAKE: &str = r#"{"timestamp": 0, "input_length": 1200, "output_length": 7, "hash_ids": [0, 1, 2]}
{"timestamp": 86401250, "input_length": 30, "output_length": 0, "hash_ids": [3]}
"#;
/// What all three hold: microseconds since the first request, prompt tokens and response tokens.
const REQUESTS: [(i64, u32, u32); 2] = [(0, 1200, 7), (86_401_250_000, 30, 0)];
const RECORD: &str = r#"{"headrace_trace":1,"deployment":1,"worker":2,"number":0,"start_us":9,"duration_us":1,"operation":"put","partition":"é","ids":[0,1],"columns":[{"field":"x","bytes":[8,8]}]}"#;

fn served(text: impl AsRef<[u8]>) -> Vec<ServingRequest> {
    match Trace::parse(text.as_ref()) {
        Ok(Trace::Serving { requests, .. }) => requests,
        other => panic!("{:?} gave {other:?}", String::from_utf8_lossy(text.as_ref())),
    }
}

fn requests(text: impl AsRef<[u8]>) -> Vec<(i64, u32, u32)> {
    let all = served(text);
    all.iter().map(|it| (it.arrival_us - all[0].arrival_us, it.prompt_tokens, it.response_tokens)).collect()
}

fn refusal(text: &str) -> String {
    Trace::parse(text.as_bytes()).unwrap_err().to_string()
}

fn azure_with_times(first: &str, second: &str) -> String {
    format!("TIMESTAMP;ContextTokens;GeneratedTokens\n{first};1200;7\n{second};30;0\n")
}

#[test]
fn how_a_file_was_saved_does_not_matter() {
    for clean in [AZURE, BURST_GPT, MOONCAKE] {
        let spellings = [
            clean.to_owned(),
            clean.trim_end().to_owned(),
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            clean.replace('\n', "\n\n  \n"),
            clean.replace(',', " , "),
            clean.to_uppercase(),
            clean.to_lowercase(),
            format!("\u{feff}{clean}"),
            format!("Requests, \"March\n\nExported by: ops\n{clean}"),
            format!("Export \"code\": March\n{clean}"),
            format!("# {{\"source\": \"ops\"}}\n{clean}"),
            format!("```\n{clean}# end\n```\n"),
        ];
        spellings.iter().for_each(|text| assert_eq!(requests(text), REQUESTS, "{text:?}"));
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        assert_eq!(requests(utf16), REQUESTS);
        assert_eq!(requests(format!("{clean}\u{feff}{clean}")), [REQUESTS, REQUESTS].concat());
    }
}

#[test]
fn how_a_table_is_laid_out_does_not_matter() {
    for clean in [AZURE, BURST_GPT] {
        let each_line = |change: fn(&str) -> String| Vec::from_iter(clean.lines().map(change)).join("\n");
        let spellings = [
            clean.replace(',', "\t"),
            clean.replace(',', "|"),
            format!("sep=;\n{}", clean.replace(',', ";").replace('.', ",")),
            format!("{clean},,\n"),
            clean.replace("1200", "\"1,200\""),
            clean.replace("1200", "1\u{a0}200"),
            clean.replace("1200", "1.2E+03").replace(",30,0", ",30.0,0"),
            each_line(|line| format!("\"{}\"", line.replace(',', "\", \""))),
            each_line(|line| Vec::from_iter(line.rsplit(',')).join(",")),
            each_line(|line| format!(",{line},other,")),
            each_line(|line| if line.starts_with('T') { format!("Note,{line}") } else { format!("\"a\nb\",{line}") }),
        ];
        spellings.iter().for_each(|text| assert_eq!(requests(text), REQUESTS, "{text:?}"));
    }
}

#[test]
fn dates_are_read_in_any_common_spelling() {
    for (first, second) in [
        ("2024-03-13T13:00:00.25Z", "2024-03-14T15:00:01.5+02:00"),
        ("2024-03-13 13:00:00.25+00", "2024-03-14 08:00:01.5 -0500"),
        ("2024/03/13 13:00:00.25", "2024/03/14 13:00:01.5"),
        ("13/03/2024 13:00:00.25", "14/03/2024 13:00:01.5"),
        ("3/13/2024 1:00:00.25 PM", "3/14/24 1:00:01.5 pm"),
        ("13.03.2024 13:00:00,25", "14.03.2024 13:00:01,5"),
        ("13 Mar 2024 13:00:00.25", "March 14, 2024 13:00:01.5"),
        ("12/03/2024 13:00:00.25", "13/03/2024 13:00:01.5"),
        ("13\u{a0}Mar\u{a0}2024\u{a0}13:00:00.25", "3/14/2024 1:00:01.5\u{202f}PM"),
        ("13-Mar-24 13:00:00.25", "14 Mar 24 13:00:01.5"),
        ("Wed, 13 Mar 2024 13:00:00.25 GMT", "20240314T130001.5Z"),
        ("1710334800.25", "1710421201.5"),
        ("1.000", "87.401,25"),
    ] {
        assert_eq!(requests(azure_with_times(first, second)), REQUESTS, "{first}");
    }
}

#[test]
fn ambiguous_times_are_refused_only_where_the_gaps_would_differ() {
    assert_eq!(requests(azure_with_times("01/02/2024 10:00", "01/02/2024 10:01"))[1].0, 60_000_000);
    for (first, second) in [("01/02/2024 10:00", "02/02/2024 10:00"), ("5", "1.214")] {
        let message = refusal(&azure_with_times(first, second));
        assert!(message.starts_with(&format!("line 3: the timestamp {second:?} is ambiguous")), "{message}");
    }
}

#[test]
fn a_comma_in_a_count_sets_off_thousands() {
    assert_eq!(requests(AZURE.replace("1200", "\"4,808\""))[0].1, 4808);
}

#[test]
fn a_count_in_another_encoding_is_refused_with_the_remedy() {
    let windows_1252 = b"TIMESTAMP;ContextTokens;GeneratedTokens\n0;1\xa0200;7";
    assert!(Trace::parse(windows_1252).unwrap_err().to_string().ends_with("not a number; save the file as UTF-8"));
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    let row = |row: &str| format!("Title\n{AZURE}\n\n{row}\n");
    let cases = [
        (row("2024-03-15 10:00,n/a,1"), "line 7: ContextTokens \"n/a\" is not a number"),
        (row("2024-03-15 10:00,NaN,1"), "line 7: ContextTokens \"NaN\" is not a number"),
        (row("2024-03-15 10:00,\x1b[2J,1"), "line 7: ContextTokens \"\\u{1b}[2J\" is not a number"),
        (row("2024-03-15 10:00,1,"), "line 7: GeneratedTokens is empty"),
        (row("2024-03-15 10:00,-1,1"), "line 7: ContextTokens \"-1\" is negative"),
        (row("2024-03-15 10:00,1.5,1"), "line 7: ContextTokens \"1.5\" is not a whole number"),
        (row("2024-03-15 10:00,1.000,1"), "line 7: ContextTokens \"1.000\" may be thousands or a fraction"),
        (row("2024-03-15 10:00,1e10,1"), "line 7: ContextTokens \"1e10\" is over the limit"),
        (row("2024-03-15 10:00,1,200,1"), "line 7: the row has 4 cells where the header has 3"),
        (row("2024-03-15 10:00,1"), "line 7: the row has 2 cells where the header has 3"),
        (row("2024-02-30 10:00,1,1"), "line 7: the timestamp \"2024-02-30 10:00\" is not a time"),
        (row("Total,1230,7"), "line 7: the timestamp \"Total\" is not a time"),
        (format!("Title\n2024-03-12 10:00,1,1\n{AZURE}"), "line 2: a request stands above the header"),
        (azure_with_times("45246,7618", "45246,8035"), "line 2: the timestamp \"45246,7618\" may be seconds or"),
        (BURST_GPT.replacen("API", "\"API", 1), "line 2: a quote is not closed"),
        (BURST_GPT.replace(",A,", ",\",").replace(",B,", ",\","), "line 2: a quote is not closed"),
        (AZURE.replace("Generated", "Other"), "line 1: the header of this Azure trace has no column GeneratedTokens"),
        (BURST_GPT.replace("Total", "Request"), "line 1: there are two columns named Request tokens"),
        (MOONCAKE.replace("[3]}", "[3]"), "line 2: expected one JSON object on each line"),
        (MOONCAKE[3..].to_owned(), "line 1: expected one JSON object on each line"),
        (MOONCAKE.replace("86401250", "null"), "line 2: the request has no timestamp"),
        (MOONCAKE.replace("86401250", "1e300"), "line 2: timestamp \"1e+300\" is not a time"),
        (MOONCAKE.replace("output", "other"), "line 1: the request has no output_length"),
        (format!("{RECORD}\n{}", RECORD.replace("[8,8]", "[8]")), "line 2: field \"x\" has 1 sizes for 2 rows"),
        (RECORD.replace("[0,1]", "[1,1]"), "line 1: the put repeats a row"),
        (RECORD.replace("[0,1]", "[0;1]"), "line 1: the record is damaged"),
        (r#"{"headrace_trace":3,"new":[]}"#.into(), "line 1: the trace has format version 3"),
        (RECORD.replace("[8,8]", r#"[8,8],"starts":[0]"#), "line 1: field \"x\" has 1 starts for 2 rows"),
        (RECORD.replace("[8,8]", r#"[8,8],"repeats":[[2,0]]"#), "line 1: the repeats of field"),
        (RECORD.replace("[8,8]", r#"[8,9],"repeats":[[1,0]]"#), "line 1: the repeats of field"),
        (RECORD.replace("put", "link"), "line 1: the link has 0 source keys for 2 rows"),
        ("\nDear diary\n".into(), "line 2: this is not a trace"),
        (AZURE.lines().next().unwrap().into(), "the trace has no requests"),
        (" \n".into(), "the file is empty"),
    ];
    for (text, expected) in cases {
        assert!(refusal(&text).starts_with(expected), "{:?} is not {expected:?}", refusal(&text));
    }
}

#[test]
fn a_delay_counts_from_the_last_turn_of_its_session() {
    let text = r#"{"timestamp": 10, "session_id": "a", "output_length": 1, "hash_ids": [0, 1]}
        {"timestamp": 500, "session_id": 7, "input_length": "3", "output_length": 2}
        {"delay": 2.5, "session_id": "a", "input_length": 4, "output_length": 3}"#;
    assert_eq!(requests(text), [(0, 1024, 1), (490_000, 3, 2), (2500, 4, 3)]);
    let sessions = Vec::from_iter(served(text).into_iter().map(|request| request.session.unwrap()));
    assert!(sessions[0] == sessions[2] && sessions[0] != sessions[1]);
    assert_eq!(refusal(&text.replace("2.5", "-1")), "line 3: delay \"-1\" is negative");
}

#[test]
fn a_record_that_breaks_off_anywhere_costs_only_itself() {
    let later = RECORD.replace("\"number\":0", "\"number\":3");
    for length in 1..RECORD.len() {
        let torn = &RECORD.as_bytes()[..length];
        let bytes = [torn, RECORD.as_bytes(), b"\n", later.as_bytes(), b"\n", torn].concat();
        let Ok(Trace::Recorded(recording)) = Trace::parse(&bytes) else { panic!("cut at {length}") };
        assert_eq!((recording.records.len(), recording.torn, recording.missing()), (2, 2, 2), "cut at {length}");
    }
}

#[test]
fn later_releases_may_add_entries_and_operations() {
    let text = RECORD.replace("\"put\"", "\"dance\",\"tempo\":[1]");
    assert!(matches!(Trace::parse(text.as_bytes()), Ok(Trace::Recorded(it)) if it.records.len() == 1));
}
