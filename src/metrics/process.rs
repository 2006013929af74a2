//! The `process_` metrics that every Prometheus client has, and that prometheus-client leaves out.

use std::fmt;

use procfs::{
    ProcResult, WithCurrentSystemInfo,
    process::{LimitValue, Process},
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{counter::ConstCounter, gauge::ConstGauge},
};

#[derive(Debug)]
pub struct ProcessMetrics;

impl Collector for ProcessMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        // Without /proc, the other metrics are still served.
        let Ok((cpu_seconds, gauges)) = read() else { return Ok(()) };
        let cpu = ConstCounter::new(cpu_seconds);
        cpu.encode(encoder.encode_descriptor(
            "process_cpu_seconds",
            "User and system CPU time.",
            None,
            cpu.metric_type(),
        )?)?;
        for (name, help, value) in gauges {
            let gauge = ConstGauge::new(value);
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}

type Gauges = [(&'static str, &'static str, f64); 6];

fn read() -> ProcResult<(f64, Gauges)> {
    let process = Process::myself()?;
    let stat = process.stat()?;
    let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
    let most_files = match process.limits()?.max_open_files.soft_limit {
        LimitValue::Value(count) => count,
        LimitValue::Unlimited => u64::MAX,
    };
    let started = procfs::boot_time_secs()? as f64 + seconds(stat.starttime);
    let gauges = [
        ("process_resident_memory_bytes", "Resident memory.", stat.rss_bytes().get() as f64),
        ("process_virtual_memory_bytes", "Virtual memory.", stat.vsize as f64),
        ("process_open_fds", "Open file descriptors.", process.fd_count()? as f64),
        ("process_max_fds", "The limit on open file descriptors.", most_files as f64),
        ("process_threads", "Threads.", stat.num_threads as f64),
        ("process_start_time_seconds", "When the process started, as a Unix time.", started),
    ];
    Ok((seconds(stat.utime + stat.stime), gauges))
}
