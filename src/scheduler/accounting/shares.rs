//! The fair-share standing of each association at one moment.

use foldhash::HashMap;

use crate::model::Name;
use crate::model::accounts::Standing;

#[derive(Default)]
pub struct Shares {
    /// For each branch of the tree, and then for each guest.
    pub standings: Vec<Standing>,
    /// Where no accounts are set up: the users who have run jobs, each with one share.
    pub guests: HashMap<Name, usize>,
    /// The factor of any other user without an association.
    pub stranger: f64,
}

impl Shares {
    pub fn factor(&self, branch: Option<usize>, user: &str) -> f64 {
        match branch.or_else(|| self.guests.get(user).copied()) {
            Some(index) => self.standings.get(index).and_then(|standing| standing.factor).unwrap_or(0.0),
            None => self.stranger,
        }
    }

    /// Whether both give every user the same factor.
    pub fn ranks_like(&self, other: &Self) -> bool {
        let factor = |standing: &Standing| standing.factor;
        self.guests == other.guests && self.standings.iter().map(factor).eq(other.standings.iter().map(factor))
    }
}
