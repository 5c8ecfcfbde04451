//! The Markdown table, and how its figures are written.

use std::time::Duration;

use crate::settings;

pub const MIB: u64 = 1 << 20;

pub struct Row {
    measure: String,
    figures: String,
    result: String,
    target: String,
    verdict: &'static str,
}

impl Row {
    pub fn new(measure: String, figures: String) -> Self {
        Self { measure, figures, result: String::new(), target: String::new(), verdict: "" }
    }

    pub fn failure(part: &str, error: &anyhow::Error) -> Self {
        let cause = format!("{error:#}").replace('\n', " ").replace('|', "\\|");
        Self { verdict: "**failed**", ..Self::new(format!("`{part}`"), cause) }
    }

    pub fn giving(self, result: String) -> Self {
        Self { result, ..self }
    }

    pub fn judged(self, target: &str, holds: bool) -> Self {
        Self { target: target.into(), verdict: if holds { "yes" } else { "**no**" }, ..self }
    }

    pub fn unjudged(self, target: &str) -> Self {
        Self { target: target.into(), verdict: "not judged", ..self }
    }

    pub fn at_most(self, ratio: f64, limit: f64, of_what: &str) -> Self {
        self.giving(times(ratio)).judged(&format!("≤ {limit} × {of_what}"), ratio <= limit)
    }

    pub fn print(&self) {
        let Self { measure, figures, result, target, verdict } = self;
        println!("| {measure} | {figures} | {result} | {target} | {verdict} |");
    }
}

pub fn print_head() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("Measured on {cores} cores, at scale {}.\n", settings::get().scale);
    println!("| Measure | Figures | Result | Target | Holds |\n|---|---|---|---|---|");
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
        seconds => format!("{:.1} ms", seconds * 1000.0),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        MIB.. => format!("{:.1} MiB", bytes as f64 / MIB as f64),
        _ => format!("{:.1} KiB", bytes as f64 / 1024.0),
    }
}

pub fn count(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

pub fn times(ratio: f64) -> String {
    format!("{ratio:.2} ×")
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

pub fn median<T: Ord + Copy>(samples: impl IntoIterator<Item = T>) -> T {
    let mut samples = Vec::from_iter(samples);
    samples.sort();
    samples[samples.len() / 2]
}

/// The median, with the range if there is one.
pub fn spread(samples: &[Duration]) -> String {
    let middle = time(median(samples.iter().copied()));
    match (samples.iter().min(), samples.iter().max()) {
        (Some(least), Some(most)) if samples.len() > 1 => {
            format!("{middle} (median of {}, {} to {})", samples.len(), time(*least), time(*most))
        }
        _ => middle,
    }
}
