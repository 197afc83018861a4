//! The workload keys that each user may give to jobs.

use super::editor::{Editor, Outcome, missing, nothing_to_do};
use super::settings::check_name;
use crate::model::Failure;
use crate::model::accounts::*;

const MOST_OF_A_USER: usize = 10_000;

impl Editor<'_> {
    /// Returns a line for each that is new. A user's first becomes the default.
    pub(super) fn add_wckeys(&mut self, selection: &Selection) -> Result<Vec<String>, Failure> {
        let mut lines = Vec::new();
        if selection.wckeys.is_empty() {
            return Ok(lines);
        }
        self.require(AdminLevel::Operator)?;
        if selection.users.len().saturating_mul(selection.wckeys.len()) > MOST_OF_A_USER * 10 {
            return Err(Failure::other(format!("one command adds at most {} wckeys", MOST_OF_A_USER * 10)));
        }
        selection.wckeys.iter().try_for_each(|key| check_name(key))?;
        for name in &selection.users {
            let person = self.directory.users.get_mut(name).ok_or_else(|| missing("user", name))?;
            person.wckeys.extend(person.default_wckey.clone());
            for key in selection.wckeys.iter().filter(|key| person.wckeys.insert((*key).clone())) {
                lines.push(format!("C = {:<10} W = {key:<10} U = {name:<9}", self.config.cluster_name));
            }
            person.default_wckey.get_or_insert_with(|| selection.wckeys[0].clone());
            if person.wckeys.len() > MOST_OF_A_USER {
                return Err(Failure::other(format!("a user has at most {MOST_OF_A_USER} wckeys")));
            }
        }
        Ok(lines)
    }

    pub(super) fn delete_wckeys(&mut self, selection: &Selection) -> Outcome {
        self.require(AdminLevel::Operator)?;
        let mut lines = Vec::new();
        for (name, person) in self.directory.users.iter_mut().filter(|(name, it)| selection.admits_user(name, it)) {
            let default = person.default_wckey.take_if(|key| selection.wckeys.contains(key));
            person.wckeys.extend(default);
            for key in person.wckeys.extract_if(.., |key| selection.wckeys.contains(key)) {
                lines.push(format!("C = {:<10} W = {key:<20} U = {name:<9}", self.config.cluster_name));
            }
        }
        if lines.is_empty() {
            return Err(nothing_to_do(" Nothing deleted"));
        }
        self.report("Deleting user WCKeys...", lines);
        Ok(())
    }
}
