//! An export as a workload for `rota simulate`.

use std::path::Path;
use std::sync::Arc;

use super::file::Reader;
use super::history;
use super::site::Survey;
use crate::config::Config;
use crate::model::accounts::{Account, AssociationKey, Directory, Qos, QosChoice, ROOT};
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
        let mut directory = scheduler.state().accounting.directory().clone();
        if !survey.rows("association").is_empty() {
            jobs.iter().for_each(|job| readmit(job, &mut directory));
        }
        Ok(Self { jobs, directory })
    }
}

/// The job was let in once, though its user, account or QOS may be gone by now.
fn readmit(job: &Job, directory: &mut Directory) {
    let (Some(account), user, qos) = (&job.terms.account, &job.owner.name, &job.terms.qos) else { return };
    let Directory { accounts, users, associations, .. } = directory;
    let key = AssociationKey::of_user(account, user);
    let for_partition = AssociationKey { partition: job.partitions().first().cloned(), ..key.clone() };
    let key = if associations.contains_key(&for_partition) { for_partition } else { key };
    accounts.entry(account.clone()).or_insert_with(|| Account { parent: Some(ROOT.into()), ..Account::default() });
    users.entry(user.clone()).or_default();
    associations.entry(AssociationKey::of_account(account)).or_default();
    if !qos.is_empty() {
        let (QosChoice::Only(granted) | QosChoice::Inherited { added: granted, .. }) =
            &mut associations.entry(key).or_default().qos;
        granted.insert(qos.clone());
        let id = directory.qos.len() as u32 + 1;
        directory.qos.entry(qos.clone()).or_insert_with(|| Qos::new(id, qos.clone()));
    }
}
