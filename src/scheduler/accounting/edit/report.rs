//! The lines in which `sacctmgr` says what it did.

use super::editor::Editor;
use crate::model::accounts::{AssociationKey, Setting};

impl Editor<'_> {
    /// Nothing is printed for a heading without items.
    pub(super) fn report(&mut self, heading: &str, items: impl IntoIterator<Item = impl std::fmt::Display>) {
        let mut items = items.into_iter().map(|item| format!("  {item}")).peekable();
        if items.peek().is_some() {
            self.lines.push(format!(" {heading}"));
            self.lines.extend(items);
        }
    }

    pub(super) fn report_associations(&mut self, heading: &str, keys: &[AssociationKey]) {
        let lines: Vec<_> = keys.iter().map(|key| self.association_line(key, 20)).collect();
        self.report(heading, lines);
    }

    pub(super) fn association_line(&self, key: &AssociationKey, width: usize) -> String {
        let user = key.user.as_ref().map(|user| format!(" U = {user:<9}")).unwrap_or_default();
        let partition = key.partition.as_ref().map(|name| format!(" P = {name}")).unwrap_or_default();
        format!("C = {:<10} A = {:<width$}{user}{partition}", self.config.cluster_name, key.account)
    }
}

/// `NAME = VALUE` for each setting, by name.
pub fn echo<'a>(settings: impl IntoIterator<Item = &'a Setting>, width: usize, on_qos: bool) -> Vec<String> {
    let mut described: Vec<_> = settings.into_iter().map(|setting| setting.describe(on_qos)).collect();
    described.sort_by_key(|(name, _)| (name == "DefQOS", name.clone()));
    described.into_iter().map(|(name, value)| format!("{name:<width$} = {value}")).collect()
}
