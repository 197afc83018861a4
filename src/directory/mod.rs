//! The host's database of users and groups. It may be a server that is slow, or down.

mod cache;
mod names;

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStringExt;

use nix::unistd::{self, Gid, Uid};
use serde::{Deserialize, Serialize};

pub use self::cache::{Cache, Outage};
pub use self::names::Names;
use crate::model::{Login, Name};

/// A user, with the name of each of their groups that has one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub login: Login,
    pub group_names: Vec<(u32, Name)>,
}

impl Identity {
    pub fn group_name(&self, gid: u32) -> Option<&Name> {
        self.group_names.iter().find(|(named, _)| *named == gid).map(|(_, name)| name)
    }
}

pub fn login(uid: u32, _last: Option<&Login>) -> io::Result<Option<Login>> {
    let account = || unistd::User::from_uid(Uid::from_raw(uid));
    let Some(user) = account()? else { return Ok(None) };
    let groups = unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
    // `getgrouplist` reports no failure, so the list is believed only if the directory still answers after it.
    if account()?.is_none() {
        return Ok(None);
    }
    let shell = if user.shell.as_os_str().is_empty() { "/bin/sh".into() } else { user.shell };
    Ok(Some(Login {
        name: user.name,
        home: user.dir.into_os_string().into_vec().into(),
        shell: shell.into_os_string().into_vec().into(),
        groups: groups.into_iter().map(Gid::as_raw).collect(),
    }))
}

pub fn identity(uid: u32, last: Option<&Identity>) -> io::Result<Option<Identity>> {
    let Some(login) = login(uid, None)? else { return Ok(None) };
    let name = |gid| group_name(gid, None).ok().flatten().or_else(|| last?.group_name(gid).cloned());
    let group_names = login.groups.iter().filter_map(|&gid| Some((gid, name(gid)?))).collect();
    Ok(Some(Identity { login, group_names }))
}

pub fn group_name(gid: u32, _last: Option<&Name>) -> io::Result<Option<Name>> {
    Ok(unistd::Group::from_gid(Gid::from_raw(gid))?.map(|group| group.name.into()))
}

/// Blocks.
pub fn has_user(name: &str) -> bool {
    unistd::User::from_name(name).is_ok_and(|found| found.is_some())
}
