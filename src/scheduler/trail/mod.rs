//! What a command has changed, as entries of the audit trail.

mod jobs;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use self::values::differences;
use super::door::Scheduler;
use crate::config::Config;
use crate::model::accounts::Directory;
use crate::model::trail::Subject;

impl Scheduler {
    /// Notes each partition and node that is not as it was.
    pub(super) fn note_configuration(&mut self, before: &Config) {
        let after = self.state.config.clone();
        let [old, new] = [before, &after].map(|config| config.partitions.iter().map(|each| (&each.name, each)));
        self.note_each(old, new, |name| Subject::Partition(name.clone()));
        let [old, new] = [before, &after].map(|config| config.nodes.iter().map(|each| (&each.name, each)));
        self.note_each(old, new, |name| Subject::Node(name.clone()));
    }

    pub(super) fn note_directory(&mut self, before: &Directory, after: &Directory) {
        self.note_each(&before.qos, &after.qos, |name| Subject::Qos(name.clone()));
        self.note_each(&before.accounts, &after.accounts, |name| Subject::Account(name.clone()));
        self.note_each(&before.users, &after.users, |name| Subject::User(name.clone()));
        self.note_each(&before.associations, &after.associations, |key| Subject::Association(key.clone()));
        self.note_each(&before.resources, &after.resources, |name| Subject::Resource(name.clone()));
    }

    fn note_each<'a, K: Ord + 'a, T: PartialEq + Serialize + 'a>(
        &mut self,
        before: impl IntoIterator<Item = (&'a K, &'a T)>,
        after: impl IntoIterator<Item = (&'a K, &'a T)>,
        subject: impl Fn(&K) -> Subject,
    ) {
        let (before, after) = (BTreeMap::from_iter(before), BTreeMap::from_iter(after));
        for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            self.note_change(subject(key), before.get(key).copied(), after.get(key).copied());
        }
    }

    /// Notes a record that was added, changed or removed.
    pub(super) fn note_change<T: PartialEq + Serialize>(&mut self, subject: Subject, old: Option<&T>, new: Option<&T>) {
        let action = match (old, new) {
            _ if old == new => return,
            (None, _) => "create",
            (_, None) => "delete",
            _ => "update",
        };
        self.note(action, subject, differences(old, new));
    }
}
