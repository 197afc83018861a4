//! Who callers are. The answers are kept in a file too, since a controller may start while the directory is down.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::warn;

use super::shared::Shared;
use crate::directory::{self, Cache, Identity, Outage};
use crate::model::text::excerpt;
use crate::model::{Caller, Failure, FailureKind, Login, Name, User, codec};

const FILE_NAME: &str = "users";

/// How long a caller waits for the directory when there is an earlier answer to go by, and when there is none.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
const LONG_PATIENCE: Duration = Duration::from_secs(10);
const REFRESH_PAUSE: Duration = Duration::from_secs(60);

pub struct Callers {
    users: Cache<Identity>,
    /// For a caller whose group is none of their own.
    groups: Cache<Name>,
    /// For the users of tokens, who come by name.
    names: directory::Names,
}

impl Default for Callers {
    fn default() -> Self {
        Self {
            users: Cache::new(directory::identity),
            groups: Cache::new(directory::group_name),
            names: Default::default(),
        }
    }
}

impl Callers {
    /// A uid that the directory has never known goes by its number. One that it cannot answer for has to come again.
    pub async fn find(&self, uid: u32, gid: u32) -> Result<Arc<Caller>, Failure> {
        let patience = if uid == 0 || self.users.last(uid).is_some() { SHORT_PATIENCE } else { LONG_PATIENCE };
        let identity = match self.users.get(uid, patience).await {
            Ok(identity) => identity,
            Err(_) if uid == 0 => return Ok(root()),
            Err(outage) => return Err(unanswered(uid, &outage)),
        };
        let group = match &identity {
            Some(identity) if identity.login.groups.contains(&gid) => identity.group_name(gid).cloned(),
            _ => self.groups.get(gid, SHORT_PATIENCE).await.ok().flatten().map(Arc::unwrap_or_clone),
        };
        let number = |id: u32| Name::from(id.to_string());
        let name = identity.as_ref().map_or_else(|| number(uid), |identity| identity.login.name.as_str().into());
        let groups = identity.iter().flat_map(|identity| &identity.group_names).map(|(_, name)| name.clone()).collect();
        Ok(Arc::new(Caller { user: User { uid, gid, name, group: group.unwrap_or_else(|| number(gid)) }, groups }))
    }

    /// A user by name or uid, in their primary group.
    pub async fn find_named(&self, name: &Name) -> Result<Arc<Caller>, Failure> {
        let found = self.names.get(name, LONG_PATIENCE).await.map_err(|outage| {
            FailureKind::Unreachable
                .because(format!("the controller cannot look up {name} in its host's users: {outage}"))
        })?;
        let unknown = || FailureKind::BadToken.because(format!("the controller's host has no user {}", excerpt(name)));
        let (uid, gid) = found.ok_or_else(unknown)?;
        self.find(uid, gid).await
    }

    /// What goes with the launch of this user's job. It never waits.
    pub fn login(&self, uid: u32) -> Option<Login> {
        self.users.last(uid).map(|identity| identity.login.clone())
    }

    pub fn expire(&self) {
        self.users.expire();
        self.groups.expire();
        self.names.forget();
    }

    fn restore(&self, path: &Path) {
        match std::fs::read(path).and_then(|bytes| codec::decode(&bytes).map_err(io::Error::other)) {
            Ok(answers) => self.users.restore(answers),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => warn!("cannot read {}, so users are looked up anew: {error}", path.display()),
        }
    }
}

fn unanswered(uid: u32, outage: &Outage) -> Failure {
    FailureKind::Unreachable.because(format!("the controller cannot look up uid {uid} in its host's users: {outage}"))
}

/// The caller behind a signal to the controller.
pub fn root() -> Arc<Caller> {
    Arc::new(Caller { user: User { uid: 0, gid: 0, name: "root".into(), group: "root".into() }, groups: Vec::new() })
}

pub fn start(shared: &Arc<Shared>) {
    let path = shared.snapshot().state.config.controller.state_dir.join(FILE_NAME);
    shared.callers.restore(&path);
    tokio::spawn(save_changes(shared.clone(), shared.callers.users.changes(), path));
    tokio::spawn(refresh_owners(shared.clone()));
}

/// Keeps the owners of jobs up to date, so that one who has left a group does not start a job in it days later.
async fn refresh_owners(shared: Arc<Shared>) {
    loop {
        let snapshot = shared.snapshot();
        let owners = move || snapshot.state.jobs().map(|job| job.owner.uid).collect::<BTreeSet<_>>();
        for uid in tokio::task::spawn_blocking(owners).await.unwrap_or_default() {
            shared.callers.users.get(uid, SHORT_PATIENCE).await.ok();
        }
        tokio::time::sleep(REFRESH_PAUSE).await;
    }
}

async fn save_changes(shared: Arc<Shared>, mut changes: watch::Receiver<()>, path: PathBuf) {
    while changes.changed().await.is_ok() {
        let draft = path.with_added_extension("new");
        let saved = async {
            tokio::fs::write(&draft, codec::encode(&shared.callers.users.all())).await?;
            tokio::fs::rename(&draft, &path).await
        };
        if let Err(error) = saved.await {
            warn!("cannot write {}: {error}", path.display());
        }
        // A crowd of new users shares one write.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
