//! Users as this host knows them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::unistd::{Uid, getgrouplist};

use crate::model::User;
use crate::node::messages::Login;

/// How long a change to a user's groups may go unnoticed.
const CACHE_LIFE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Logins(RefCell<HashMap<u32, (Instant, Arc<Login>)>>);

impl Logins {
    /// A directory service may take its time, so it is asked off the agent's thread.
    pub async fn find(&self, owner: &User) -> Result<Arc<Login>, String> {
        if let Some((_, login)) = self.0.borrow().get(&owner.uid).filter(|(at, _)| at.elapsed() < CACHE_LIFE) {
            return Ok(login.clone());
        }
        let asked = owner.clone();
        let login = tokio::task::spawn_blocking(move || look_up(&asked)).await.map_err(|error| error.to_string())?;
        let login = Arc::new(login?);
        let mut cache = self.0.borrow_mut();
        cache.retain(|_, (at, _)| at.elapsed() < CACHE_LIFE);
        cache.insert(owner.uid, (Instant::now(), login.clone()));
        Ok(login)
    }
}

fn look_up(owner: &User) -> Result<Login, String> {
    let User { uid, name, .. } = owner;
    let failed = |error: &dyn std::fmt::Display| format!("cannot look up user {name} (uid {uid}): {error}");
    let Some(user) = nix::unistd::User::from_uid(Uid::from_raw(*uid)).map_err(|error| failed(&error))? else {
        // The controller does not know the user either, so the fault is not this node's.
        let nameless = Login { name: name.to_string(), home: "/".into(), shell: "/bin/sh".into(), groups: Vec::new() };
        return if name.parse() == Ok(*uid) {
            Ok(nameless)
        } else {
            Err(format!("user {name} (uid {uid}) is unknown"))
        };
    };
    let known_as = CString::new(user.name.as_str()).map_err(|error| failed(&error))?;
    let groups = getgrouplist(&known_as, user.gid).map_err(|error| failed(&error))?;
    Ok(Login {
        name: user.name,
        home: user.dir.into(),
        shell: if user.shell.as_os_str().is_empty() { "/bin/sh".into() } else { user.shell.into() },
        groups: groups.into_iter().map(|group| group.as_raw()).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_whom_only_the_controller_knows_is_the_nodes_fault() {
        let user = |name: &str| User { uid: 3_999_999_123, name: name.into(), ..User::default() };
        assert_eq!(look_up(&user("elsewhere")).unwrap_err(), "user elsewhere (uid 3999999123) is unknown");
        assert!(look_up(&user("3999999123")).unwrap().groups.is_empty());
    }
}
