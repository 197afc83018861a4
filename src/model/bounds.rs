//! How large the parts of a request may be. Whatever takes them further relies on this, and checks no sizes.

use serde::Serialize;

use super::accounts::{AccountsEdit, Setting};
use super::edits::{JobAction, JobFilter, MembershipEdit, NewJob, NodeEdit, PartitionEdit, ReservationEdit};
use super::text::hostlist;
use super::{Annotations, Constraint, Dependency, Failure, JobSpec, Needs, StepSpec, codec};

/// A job's record is kept in memory and sent with every listing.
const LARGEST_JOB: usize = 2 << 20;
const LONGEST_NAME: usize = 1024;
/// `PATH_MAX`.
pub const LONGEST_PATH: usize = 4096;
/// Hooks get comments as variables, and no program starts if one of those has 128 KiB.
const LONGEST_TEXT: usize = 64 << 10;
pub const MOST_CLAUSES: usize = 20_000;
const MOST_FEATURES: usize = 16_384;
/// Of generic resources, licences, settings, events to mail about, and the parts of a constraint.
const MOST_KINDS: usize = 1024;
pub const MOST_JOBS_NAMED: usize = 250_000;
const LARGEST_CRONTAB: usize = 256 << 10;
const MOST_CRON_ENTRIES: usize = 500;
const MOST_NAMES: usize = 10_000;

type Checked = Result<(), Failure>;

fn at_most(most: usize, count: usize, what: &str) -> Checked {
    match count <= most {
        true => Ok(()),
        false => Err(Failure::other(format!("the limit on {what} is {most}, and this has {count}"))),
    }
}

fn check_size(options: &impl Serialize) -> Checked {
    at_most(LARGEST_JOB, codec::encode(options).len(), "the bytes of options")
}

impl NewJob {
    pub fn check_bounds(&self) -> Checked {
        self.dependency.check_bounds()?;
        at_most(super::MOST_COMPONENTS, self.followers.len() + 1, "components of a heterogeneous job")?;
        self.followers.iter().chain([&self.spec]).try_for_each(JobSpec::check_parts)?;
        check_size(self)
    }
}

impl JobSpec {
    /// For one that has been edited.
    pub fn check_bounds(&self) -> Checked {
        self.check_parts()?;
        check_size(self)
    }

    fn check_parts(&self) -> Checked {
        let (files, mail) = (&self.files, self.mail.as_deref());
        let recipient = mail.and_then(|mail| mail.recipient.as_ref());
        let optional = [&self.account, &self.qos, &self.reservation, &self.wckey].into_iter().flatten();
        for name in [&self.name, &self.origin.host].into_iter().chain(optional) {
            at_most(LONGEST_NAME, name.len(), "the bytes of a name")?;
        }
        for text in self.comment.iter().chain(&self.admin_comment).chain(recipient) {
            at_most(LONGEST_TEXT, text.len(), "the bytes of a comment or of mail addresses")?;
        }
        for path in [&files.stdin, &files.stdout, &files.stderr].into_iter().flatten().chain([&files.work_dir]) {
            at_most(LONGEST_PATH, path.len(), "the bytes of a path")?;
        }
        self.annotations.iter().try_for_each(|each| each.check_bounds())?;
        self.batch_features.iter().try_for_each(|each| each.check_bounds())?;
        at_most(MOST_KINDS, mail.map_or(0, |mail| mail.events.len()), "events to mail about")?;
        self.needs.check_bounds()
    }
}

impl StepSpec {
    pub fn check_bounds(&self) -> Checked {
        at_most(LONGEST_NAME, self.name.len(), "the bytes of a name")?;
        self.needs.check_bounds()?;
        self.annotations.iter().try_for_each(|each| each.check_bounds())?;
        check_size(self)
    }
}

impl Annotations {
    fn check_bounds(&self) -> Checked {
        let Self { extra, network, profile, gpu_bind, gpu_frequency, switches: _, cron } = self;
        at_most(LONGEST_NAME, cron.as_ref().map_or(0, |cron| cron.times.len()), "the bytes of an entry's times")?;
        let mut texts = [extra, network, profile, gpu_bind, gpu_frequency].into_iter().flatten();
        texts.try_for_each(|text| at_most(LONGEST_TEXT, text.len(), "the bytes of an option's value"))
    }
}

impl Needs {
    fn check_bounds(&self) -> Checked {
        at_most(hostlist::MAX_NAMES, self.required_nodes.len().max(self.excluded_nodes.len()), "nodes in a list")?;
        at_most(self.required_nodes.len(), self.layout.as_ref().map_or(0, |layout| layout.len()), "nodes with tasks")?;
        at_most(LONGEST_NAME, self.mcs_label().map_or(0, |label| label.len()), "the bytes of a name")?;
        at_most(MOST_KINDS, self.gres.len().max(self.licenses.len()), "kinds of generic resources or licences")?;
        self.constraint.iter().chain(&self.preference).try_for_each(|each| each.check_bounds())
    }
}

impl Constraint {
    fn check_bounds(&self) -> Checked {
        let alternatives: usize = self.choices().map(|choice| choice.0.len()).sum();
        at_most(LONGEST_TEXT, self.text.len(), "the bytes of a constraint")?;
        at_most(MOST_KINDS, self.same.len() + self.counted.len(), "the parts of a constraint in [ ] or with counts")?;
        at_most(MOST_FEATURES, self.features().count().max(alternatives), "the features of a constraint, written out")
    }
}

impl Dependency {
    fn check_bounds(&self) -> Checked {
        at_most(MOST_CLAUSES, self.clauses.len(), "jobs that one job waits for")
    }
}

impl JobAction {
    pub fn check_bounds(&self) -> Checked {
        match self {
            Self::Notify(message) => at_most(LONGEST_TEXT, message.len(), "the bytes of a message"),
            Self::Update(edits) => {
                at_most(MOST_KINDS, edits.len(), "settings in one update")?;
                self.dependencies().try_for_each(Dependency::check_bounds)?;
                check_size(edits)
            }
            _ => Ok(()),
        }
    }
}

impl JobFilter {
    pub fn check_bounds(&self) -> Checked {
        let Self { users, groups, names, partitions, accounts, qos, reservations, wckeys, licenses, nodes, .. } = self;
        let lists = [users, groups, names, partitions, accounts, qos, reservations, wckeys, licenses, nodes];
        check_named(self.jobs.len(), lists.map(Vec::len).iter().sum::<usize>() + self.states.len())
    }
}

impl NodeEdit {
    pub fn check_bounds(&self) -> Checked {
        at_most(LONGEST_TEXT, self.reason.as_ref().map_or(0, |reason| reason.len()), "the bytes of a reason")?;
        at_most(MOST_KINDS, self.settings.len(), "settings in one update")?;
        check_named(0, self.nodes.len())
    }
}

impl MembershipEdit {
    pub fn check_bounds(&self) -> Checked {
        match self {
            Self::Create(line) => at_most(LONGEST_TEXT, line.len(), "the bytes of a node's line"),
            Self::Delete(names) => check_named(0, names.len()),
        }
    }
}

pub fn check_crontab(text: &str, entries: usize) -> Checked {
    at_most(LARGEST_CRONTAB, text.len(), "the bytes of a scrontab")?;
    at_most(MOST_CRON_ENTRIES, entries, "entries in a scrontab")
}

impl PartitionEdit {
    pub fn check_bounds(&self) -> Checked {
        let (Self::Create(name, settings) | Self::Update(name, settings)) = self else { return Ok(()) };
        at_most(LONGEST_NAME, name.len(), "the bytes of a name")?;
        at_most(MOST_KINDS, settings.len(), "settings in one update")
    }
}

impl ReservationEdit {
    pub fn check_bounds(&self) -> Checked {
        let (Self::Create(_, settings) | Self::Update(_, settings)) = self else { return Ok(()) };
        let lists = [&settings.nodes, &settings.users, &settings.accounts, &settings.groups];
        check_named(0, lists.into_iter().flatten().map(|edit| edit.items().len()).sum())?;
        at_most(MOST_KINDS, settings.licenses.as_ref().map_or(0, Vec::len), "kinds of licences")?;
        at_most(MOST_KINDS, settings.gres.as_ref().map_or(0, Vec::len), "kinds of generic resources")?;
        settings.features.iter().try_for_each(Constraint::check_bounds)?;
        check_size(self)
    }
}

impl AccountsEdit {
    pub fn check_bounds(&self) -> Checked {
        let values = |setting: &Setting| match setting {
            Setting::Qos(names) | Setting::Preempts(names) => names.mentions().count(),
            Setting::Flags(flags) => flags.mentions().count(),
            Setting::Limit(_, values) => values.len(),
            _ => 1,
        };
        self.changes.iter().try_for_each(|change| {
            at_most(
                MOST_KINDS,
                change.settings.iter().map(|each| values(each).max(1)).sum(),
                "settings in one update",
            )?;
            check_named(0, change.selection.terms())
        })
    }
}

pub fn check_named(jobs: usize, others: usize) -> Checked {
    at_most(MOST_JOBS_NAMED, jobs, "jobs that one command names")?;
    at_most(MOST_NAMES, others, "users, nodes and the like that one command names")
}
