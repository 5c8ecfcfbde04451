//! The flags for log lines, which apply to every command.

use crate::cli::output::{self, TextOrJson};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Logging")]
pub struct LogFlags {
    /// The form of log lines
    #[arg(long, env = "FLOTILLA_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: TextOrJson,
    /// error, warn, info or debug
    #[arg(long, env = "FLOTILLA_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

impl LogFlags {
    pub fn start_logging(&self) {
        output::start_logging(self.log_level, self.log_format);
    }

    pub fn format(&self) -> TextOrJson {
        self.log_format
    }
}
