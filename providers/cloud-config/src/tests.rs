use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn parse(text: &str) -> CloudConfig {
    CloudConfig::parse(text, "cloud.conf".into())
}

fn messages(config: CloudConfig) -> (Vec<String>, Vec<String>) {
    let mut setup = Setup::default();
    let problems = match config.finish(&mut setup) {
        Err(SetupError::Invalid(problems)) => problems,
        _ => Vec::new(),
    };
    (problems, setup.warnings().to_vec())
}

#[test]
fn values_read_as_in_gcfg() {
    for (written, meant) in [
        ("plain", "plain"),
        ("  two words  ", "two words"),
        (r#"" padded ""#, " padded "),
        (r##"a"#;"b"##, "a#;b"),
        (r#""a\\b\"c\n\t""#, "a\\b\"c\n\t"),
        (r#"a\"b"#, "a\"b"),
        ("'single'", "'single'"),
        ("a$b=c", "a$b=c"),
        ("value ; comment", "value"),
        ("one\\\ntwo", "onetwo"),
    ] {
        let mut config = parse(&format!("[Global]\nkey = {written}"));
        assert_eq!(config.text("Global", "key").as_deref(), Some(meant), "{written}");
    }
}

#[test]
fn repeats_bare_keys_and_subsections_read_as_in_gcfg() {
    let mut config = parse(
        "[A]\none=1\nmany=x\nmany\nmany=y,z\nyes\n[B \"Sub\"]\none=3\n[a]\nONE=2\nmany=w\nno=Off\n[B \"sub\"]\none=4",
    );
    assert_eq!(config.text("A", "one").unwrap(), "2");
    assert_eq!(config.list("A", "many"), ["y,z", "w"]);
    assert_eq!((config.flag("A", "yes"), config.flag("A", "no")), (Some(true), Some(false)));
    assert_eq!(config.subsections("b"), ["Sub", "sub"]);
    assert_eq!(config.text(Section("B", Some("Sub")), "one").unwrap(), "3");
    assert_eq!(config.text("B", "one"), None);
}

#[test]
fn every_problem_is_located_and_no_value_is_shown() {
    let mut config = parse(
        "early=hunter2\n[Global]\npassword=\"hunter2\nauth_url=hunter2\nsecret=hun\\ter2\nhunter2 x\nuse-clouds=hunter2\n[Bad",
    );
    config.flag("Global", "use-clouds");
    let (problems, _) = messages(config);
    let places: Vec<_> = problems.iter().map(|problem| problem.split(": ").next().unwrap()).collect();
    assert_eq!(places, [1, 3, 4, 5, 6, 7, 8].map(|line| format!("cloud.conf:{line}")));
    assert!(problems[1].contains("password") && problems[2].contains("auth_url"));
    assert!(!problems.concat().contains("hunter2"), "{problems:?}");
}

#[test]
fn a_cut_value_and_a_near_miss_warn() {
    let mut config =
        parse("[Global]\npassword=hunter#2\nregion=one # a comment\nregoin=x\nunrelated=x\n[Other]\nx=1");
    assert_eq!(config.text("Global", "password").unwrap(), "hunter");
    config.text("Global", "region");
    let (problems, warnings) = messages(config);
    assert!(problems.is_empty());
    assert_eq!(
        warnings,
        [
            "cloud.conf:2: the value of password ends at an unquoted `#`; quote it to keep the rest",
            "cloud.conf:4: [Global] regoin is unknown and ignored; did you mean [Global] region?",
        ]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_quoted_value_survives_any_layout(
        value in "[ -~äß\t\n]{1,40}",
        header in "\\[ ?[gG][lL]o[bB]al ?\\]",
        key in "[pP]ass[wW]or[dD]",
        space in "[ \t]{0,3}",
        end in "\n|\r\n|\r",
        comment in "|[#;][ -~]{0,10}",
    ) {
        let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let mut config = parse(&format!(
            "{comment}{end}[Other]{end}password=x{end}{space}{header}{comment}{end}{end}{space}{key}{space}={space}\"{quoted}\"{space}{comment}{end}"
        ));
        prop_assert_eq!(config.text("Global", "password"), Some(value));
        prop_assert_eq!(messages(config).0, Vec::<String>::new());
    }

    #[test]
    fn any_text_gives_messages_with_real_line_numbers(text in "([\\[\\]\"\\\\#;=_ \n]|a|é|Global){0,60}") {
        let config = parse(&text);
        for (line, _) in config.problems.iter().chain(&config.warnings) {
            prop_assert!((1..=text.lines().count()).contains(line));
        }
    }
}
