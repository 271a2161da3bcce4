//! `--tune`, of `run` and `bench`.

use std::time::Duration;

use vulkhlo::{PjRtClient, Result, SymbolValues, XlaComputation};

use crate::options::parse_seconds;

#[derive(clap::Args)]
pub struct TuneOption {
    /// First time other schedules of the kernels on this device, for 60 seconds or as given, and keep the fastest
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "60")]
    #[arg(value_parser = parse_seconds)]
    tune: Option<Duration>,
}

impl TuneOption {
    pub fn is_given(&self) -> bool {
        self.tune.is_some()
    }

    /// Tunes, if that is asked for.
    pub fn apply(&self, client: &PjRtClient, computation: &XlaComputation, sizes: &SymbolValues) -> Result<()> {
        if let Some(budget) = self.tune {
            crate::note(format_args!("tuning for up to {budget:?}"));
            crate::note(client.tune(computation, sizes, budget)?);
        }
        Ok(())
    }
}
