//! `scontrol token`.

use std::process::ExitCode;

use anyhow::bail;

use super::Session;
use super::words::{Setting, complaint};
use crate::model::FailureKind;
use crate::model::text::duration;
use crate::protocol::requests::CreateToken;

/// What Slurm takes `infinite` for: 68 years.
const LONGEST: u32 = i32::MAX as u32 - 1;

pub fn print(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let mut asked = CreateToken { user: None, lifespan: None };
    for Setting { key, value, .. } in Setting::parse_all(words) {
        match (key.to_ascii_lowercase().as_str(), value.parse::<u32>()) {
            ("username", _) => asked.user = Some(value.into()),
            ("lifespan", Ok(seconds @ 1..)) => asked.lifespan = Some(seconds.min(LONGEST)),
            ("lifespan", _) if duration::is_unlimited(value) => asked.lifespan = Some(LONGEST),
            ("lifespan", _) => bail!("Invalid numeric value \"{value}\" for lifespan."),
            _ => {
                return Err(complaint(format!("Invalid option: `{key}={value}`"), "there are lifespan= and username="));
            }
        }
    }
    let token = session.client.ask(asked).map_err(|failure| {
        FailureKind::Other(format!("slurm_fetch_token: error with request: {failure}")).because(failure.detail)
    })?;
    super::print(&format!("SLURM_JWT={token}\n"))
}
