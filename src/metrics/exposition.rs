//! Providers give their metrics as OpenMetrics, which promtool and some agents cannot read. Prometheus's own
//! text format differs only in the comments: they name a counter with its `_total`, and know no `info` type.

use std::collections::HashMap;

pub fn to_text_format(open_metrics: &str) -> String {
    let types = open_metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let types: HashMap<_, _> = types.collect();
    let convert = |line: &str| {
        let ["#", keyword @ ("HELP" | "TYPE"), name, rest] = line.splitn(4, ' ').collect::<Vec<_>>()[..]
        else {
            return format!("{line}\n");
        };
        match (types.get(name).copied(), keyword) {
            (Some("counter"), _) => format!("# {keyword} {name}_total {rest}\n"),
            (Some("info"), "TYPE") => format!("# TYPE {name}_info gauge\n"),
            (Some("info"), _) => format!("# HELP {name}_info {rest}\n"),
            _ => format!("{line}\n"),
        }
    };
    open_metrics.lines().map(convert).collect()
}
