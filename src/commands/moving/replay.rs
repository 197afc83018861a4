//! An export as a workload for `rota simulate`.

use std::path::Path;
use std::sync::Arc;

use super::file::Reader;
use super::history;
use super::site::Survey;
use crate::config::Config;
use crate::model::accounts::Directory;
use crate::model::{Caller, Job, Timestamp, User};
use crate::scheduler::{Saved, Scheduler};

pub struct Past {
    /// The attempts that ended in the period.
    pub jobs: Vec<Job>,
    pub directory: Directory,
}

impl Past {
    pub fn read(
        path: &Path,
        config: &Config,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    ) -> anyhow::Result<Self> {
        let survey = Survey::of(path)?;
        let accounts = survey.site(&Directory::initial(), &mut Vec::new())?.accounts;
        let mut scheduler = Scheduler::restore(Arc::new(config.clone()), Saved::default(), survey.facts.taken);
        let root = Caller { user: User { name: "root".into(), ..User::default() }, groups: Vec::new() };
        scheduler.edit_accounts(&root, accounts)?;

        let (mut reader, mut jobs) = (Reader::open(path)?, Vec::new());
        let period = since.unwrap_or_default()..=until.unwrap_or(Timestamp::NEVER);
        while let Some(row) = reader.next_row()? {
            if &*row.kind == "history"
                && row.time("End").is_some_and(|end| period.contains(&end))
                && let Ok((id, None)) = history::subject(&row)
            {
                jobs.extend(history::job(&row, id, 0, false).ok());
            }
        }
        Ok(Self { jobs, directory: scheduler.state().accounting.directory().clone() })
    }
}
