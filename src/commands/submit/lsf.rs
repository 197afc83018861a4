//! The `#BSUB` lines of a script for LSF, as far as Slurm's `sbatch` reads them.

use super::options::Setting;
use super::script::{Directive, Script};
use crate::model::text::{digits, excerpt, hostlist};

const PREFIX: &str = "#BSUB";

/// What cannot be read gives a hint and no error, as with `#PBS` lines.
pub fn settings_for_sbatch(script: &Script) -> (Vec<Setting>, Vec<String>) {
    let directives = match script.directives(PREFIX) {
        Ok(directives) => directives,
        Err(mistake) => return (Vec::new(), vec![format!("{}; no {PREFIX} line was read", mistake.hint)]),
    };
    let (mut settings, mut hints) = (Vec::new(), Vec::new());
    for Directive { words, source } in directives {
        let mut words = words.iter().map(|word| word.to_string_lossy()).peekable();
        while let Some(word) = words.next() {
            let next = words.next_if(|next| !next.starts_with('-'));
            let (flag, value) = match &next {
                Some(next) => (&*word, &**next),
                None => word.split_at_checked(2).unwrap_or((&word, "")),
            };
            match translate(flag, value) {
                Some((long, value)) => settings.push(Setting::of(long, value, &source)),
                None => {
                    let typed = excerpt(format!("{flag} {value}").trim_end());
                    hints.push(format!("{source}{PREFIX} {typed} has no effect; say it on an #SBATCH line"));
                }
            }
        }
    }
    (settings, hints)
}

/// The option of `sbatch` that means the same, and its value.
fn translate(flag: &str, value: &str) -> Option<(&'static str, String)> {
    let file = || value.replace("%J", "%j").replace("%I", "%a");
    Some(match flag {
        "-x" if value.is_empty() => ("exclusive", String::new()),
        _ if value.is_empty() => return None,
        "-J" => ("job-name", value.into()),
        "-q" => ("partition", value.into()),
        "-cwd" => ("chdir", value.into()),
        "-o" => ("output", file()),
        "-e" => ("error", file()),
        "-m" => ("nodelist", hostlist::fold(hostlist::expand(value).ok()?)),
        // In kilobytes.
        "-M" => ("mem-per-cpu", digits::<std::num::NonZeroU64>(value)?.get().div_ceil(1024).to_string()),
        // Of `MIN,MAX`, the second.
        "-n" => ("ntasks", digits::<std::num::NonZeroU16>(value.rsplit(',').next()?)?.to_string()),
        "-W" => {
            let (hours, minutes) = value.split_once(':').unwrap_or(("0", value));
            ("time", (u32::from(digits::<u16>(hours)?) * 60 + u32::from(digits::<u16>(minutes)?)).to_string())
        }
        _ => return None,
    })
}
