//! Who a job's owner is on this node: what the controller has sent, and what the node's own directory adds.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::directory::{self, Cache, Outage};
use crate::model::{Bytes, Login, User};

/// How long a launch waits for the directory when there is another answer to go by, and when there is none.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
const LONG_PATIENCE: Duration = Duration::from_secs(120);

pub struct Logins {
    own: Cache<Login>,
    sent: RefCell<HashMap<u32, Arc<Login>>>,
}

impl Default for Logins {
    fn default() -> Self {
        Self { own: Cache::new(directory::login), sent: RefCell::default() }
    }
}

impl Logins {
    pub fn note_sent(&self, uid: u32, login: Login) {
        self.sent.borrow_mut().insert(uid, Arc::new(login));
    }

    pub async fn find(&self, owner: &User) -> Result<Arc<Login>, String> {
        let sent = self.sent.borrow().get(&owner.uid).cloned();
        let patience =
            if sent.is_some() || self.own.last(owner.uid).is_some() { SHORT_PATIENCE } else { LONG_PATIENCE };
        combine(owner, self.own.get(owner.uid, patience).await, sent)
    }
}

fn combine(
    owner: &User,
    own: Result<Option<Arc<Login>>, Outage>,
    sent: Option<Arc<Login>>,
) -> Result<Arc<Login>, String> {
    let User { uid, name, .. } = owner;
    match (own, sent) {
        // A node may have homes and groups of its own, such as the group that owns its GPUs.
        (Ok(Some(own)), Some(sent)) => {
            let mut login = Login::clone(&own);
            login.groups.extend(sent.groups.iter().filter(|gid| !own.groups.contains(gid)));
            Ok(Arc::new(login))
        }
        (Ok(Some(login)), None) | (_, Some(login)) => Ok(login),
        // The controller does not know the user either, so the fault is not this node's.
        (_, None) if name.parse() == Ok(*uid) => Ok(Arc::new(Login {
            name: name.to_string(),
            home: Bytes::from("/"),
            shell: Bytes::from("/bin/sh"),
            groups: Vec::new(),
        })),
        (Ok(None), None) => Err(format!("user {name} (uid {uid}) is unknown")),
        (Err(outage), None) => Err(format!("cannot look up user {name} (uid {uid}): {outage}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: &str) -> User {
        User { uid: 3_999_999_123, name: name.into(), ..User::default() }
    }

    fn login(home: &str, groups: &[u32]) -> Login {
        Login { name: "ann".into(), home: Bytes::from(home), shell: Bytes::from("/bin/sh"), groups: groups.into() }
    }

    #[tokio::test]
    async fn a_user_whom_the_node_does_not_know_is_its_fault_only_if_the_controller_has_sent_nothing() {
        let logins = Logins::default();
        assert_eq!(logins.find(&user("ann")).await.unwrap_err(), "user ann (uid 3999999123) is unknown");
        assert!(logins.find(&user("3999999123")).await.unwrap().groups.is_empty());
        logins.note_sent(user("ann").uid, login("/home/ann", &[7, 8]));
        assert_eq!(*logins.find(&user("ann")).await.unwrap(), login("/home/ann", &[7, 8]));
    }

    #[test]
    fn a_job_has_the_nodes_home_and_the_groups_of_both_hosts() {
        let (own, sent) = (Arc::new(login("/local/ann", &[7, 44])), Arc::new(login("/home/ann", &[7, 8])));
        assert_eq!(*combine(&user("ann"), Ok(Some(own)), Some(sent)).unwrap(), login("/local/ann", &[7, 44, 8]));
    }
}
