//! Running a script or a task in a container, through Apptainer. All of it happens as the job's owner, and no shell
//! sees a name that the owner gave.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::owner;
use crate::model::{Container, Mount};
use crate::node::environment::Environment;
use crate::node::os;

pub const RUNTIMES: [&str; 2] = ["apptainer", "singularity"];

/// A container whose image is on this node.
pub struct Prepared {
    runtime: PathBuf,
    /// All before the program.
    arguments: Vec<OsString>,
    /// Those of an image that Enroot has made, which Apptainer does not read.
    image_variables: Environment,
    /// Apptainer would let the host's values win.
    set_by_image: Vec<String>,
    kept: Vec<String>,
}

#[derive(Debug, PartialEq)]
enum Image {
    File(PathBuf),
    Remote(OsString),
}

/// `directory` is the job's own on this node. `own_mounts` are what the program needs to find where they are.
pub fn prepare(
    container: &Container,
    directory: &Path,
    own_mounts: &[&Path],
    has_gpus: bool,
    environment: &Environment,
) -> io::Result<Prepared> {
    let runtime = find_runtime(environment)?;
    let root = unpack(container, &Image::of(&container.image), &runtime, directory, environment)?;
    let mut arguments: Vec<OsString> =
        ["--silent", if container.runs_entrypoint { "run" } else { "exec" }, "--no-eval"].map(Into::into).into();
    let mut add =
        |is_wanted: bool, words: &[&str]| arguments.extend(words.iter().filter(|_| is_wanted).map(Into::into));
    add(true, &["--no-mount", if container.mounts_home { "cwd" } else { "home,cwd" }]);
    add(container.is_writable, &["--writable"]);
    add(container.remaps_root, &["--fakeroot", "--ignore-fakeroot-command"]);
    add(has_gpus, &[if Path::new("/dev/kfd").exists() { "--rocm" } else { "--nv" }]);
    let own = |path: &&Path| Mount {
        source: path.as_os_str().as_bytes().to_vec().into(),
        target: path.as_os_str().as_bytes().to_vec().into(),
        is_read_only: false,
    };
    for mount in own_mounts.iter().map(own).chain(container.mounts.iter().cloned()) {
        let (source, target) =
            (existing(OsStr::from_bytes(&mount.source).as_ref(), "mount")?, OsStr::from_bytes(&mount.target));
        if container.is_writable {
            make_mount_point(&root, &source, target.as_ref());
        }
        arguments.extend(["--mount".into(), mount_argument(&source, target, mount.is_read_only)]);
    }
    let work_dir = container.work_dir.as_ref().map_or(b"/".to_vec(), |path| path.to_vec());
    arguments.extend(["--pwd".into(), OsString::from_vec(work_dir), root.clone().into()]);

    let lines = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let exported = lines(".singularity.d/env/10-docker2singularity.sh");
    let set_by_image =
        exported.lines().filter_map(|line| Some(line.strip_prefix("export ")?.split_once('=')?.0.into()));
    let of_enroot = if root.join("etc/rc").exists() { lines("etc/environment") } else { String::new() };
    Ok(Prepared {
        runtime,
        arguments,
        image_variables: Environment::parse(of_enroot.lines().map(str::as_bytes)),
        set_by_image: set_by_image.collect(),
        kept: container.kept_variables.iter().map(ToString::to_string).collect(),
    })
}

impl Prepared {
    /// The program and its arguments are to be added.
    pub fn command(&self, environment: &Environment) -> std::process::Command {
        let mut inside = environment.clone();
        self.set_by_image.iter().filter(|name| *name != "PATH").for_each(|name| inside.remove(name));
        let kept = self.kept.iter().filter_map(|name| Some((OsStr::new(name), environment.get(name)?)));
        for (name, value) in self.image_variables.iter().map(|(name, value)| (&**name, &**value)).chain(kept) {
            inside.set_os(&format!("APPTAINERENV_{}", name.display()), value);
        }
        let mut command = owner::command(&self.runtime, &inside);
        command.args(&self.arguments);
        command
    }
}

impl Image {
    /// pyxis writes a registry as `nvcr.io#nvidia/pytorch:24.01-py3`.
    fn of(name: &[u8]) -> Self {
        let text = String::from_utf8_lossy(name);
        if text.starts_with(['/', '.'])
            || (!text.contains("://") && (text.ends_with(".sqsh") || text.ends_with(".sif")))
        {
            return Self::File(OsStr::from_bytes(name).into());
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("docker", &text));
        let rest = match rest.split_once('#') {
            Some((registry, image)) => format!("{}/{image}", registry.rsplit('@').next().unwrap_or(registry)),
            None => rest.into(),
        };
        Self::Remote(
            if scheme == "dockerd" { format!("docker-daemon:{rest}") } else { format!("{scheme}://{rest}") }.into(),
        )
    }
}

/// The directory, in the job's, of a writable container that has no name. It is this process's alone.
pub fn unnamed_copy() -> String {
    format!("writable-{}", std::process::id())
}

fn find_runtime(environment: &Environment) -> io::Result<PathBuf> {
    let (own, agents) = (environment.get("PATH").map(OsStr::to_owned), std::env::var_os("PATH"));
    let paths: Vec<_> =
        [own, agents, Some(owner::USUAL_PATH.into())].iter().flatten().flat_map(std::env::split_paths).collect();
    let mut candidates = RUNTIMES.iter().flat_map(|name| paths.iter().map(move |path| path.join(name)));
    let missing = || io::Error::other("containers need apptainer on the node: install it, or put it on the job's PATH");
    candidates.find(|path| path.is_file()).ok_or_else(missing)
}

fn existing(path: &Path, what: &str) -> io::Result<PathBuf> {
    let cause =
        |error| format!("the container's {what} {} is not on this node: {}", path.display(), owner::words(&error));
    fs::canonicalize(path).map_err(|error| io::Error::other(cause(error)))
}

/// Unpacks the image once for all of the job's steps on this node. What is written to it is seen only under its name.
/// Mounting a `.sif` file instead would need /dev/fuse, which a node may keep from its users.
fn unpack(
    container: &Container,
    image: &Image,
    runtime: &Path,
    directory: &Path,
    environment: &Environment,
) -> io::Result<PathBuf> {
    let source = match image {
        _ if container.image.is_empty() => OsString::new(),
        Image::File(path) => existing(path, "image")?.into(),
        Image::Remote(address) => address.clone(),
    };
    let digest = ring::digest::digest(&ring::digest::SHA256, source.as_bytes());
    let name = match &container.name {
        Some(name) => format!("container-{name}"),
        None if container.is_writable => unnamed_copy(),
        None => digest.as_ref()[..8].iter().fold("image-".into(), |name, byte| format!("{name}{byte:02x}")),
    };
    let (root, unfinished) = (directory.join(&name), directory.join(format!("unfinished-{name}")));
    let turn = File::create(directory.join(format!("lock-{name}")))?;
    turn.lock()?;
    if root.exists() {
        return Ok(root);
    }
    if source.is_empty() {
        return Err(io::Error::other("no container of that name has been made on this node; give --container-image"));
    }
    let mut build = owner::command(runtime, environment);
    build.args(["--silent", "build", "--force", "--fix-perms", "--sandbox"]).arg(&unfinished).arg(&source);
    let output = os::start_afresh(&mut build, None).env("APPTAINER_TMPDIR", directory).stdin(Stdio::null()).output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("cannot get the image {}: {}", source.display(), said.trim())));
    }
    fs::rename(unfinished, &root).map(|()| root)
}

/// In a writable container Apptainer makes none by itself. If this fails, it says so.
fn make_mount_point(root: &Path, source: &Path, target: &Path) {
    let point = root.join(target.strip_prefix("/").unwrap_or(target));
    let _ = fs::create_dir_all(if source.is_dir() { &point } else { point.parent().unwrap_or(root) });
    let _ = File::create_new(point);
}

/// Apptainer reads it as a line of CSV.
fn mount_argument(source: &Path, target: &OsStr, is_read_only: bool) -> OsString {
    let field = |key: &str, path: &OsStr| {
        let parts: Vec<_> = path.as_bytes().split(|&byte| byte == b'"').collect();
        [b",\"", key.as_bytes(), &parts.join(&b"\"\""[..]), b"\""].concat()
    };
    let flags: &[u8] = if is_read_only { b",ro" } else { b"" };
    OsString::from_vec([b"type=bind", &field("src=", source.as_os_str())[..], &field("dst=", target), flags].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_named_as_for_pyxis() {
        let remote = |address: &str| Image::Remote(address.into());
        assert_eq!(Image::of(b"nvcr.io#nvidia/pytorch:24.01-py3"), remote("docker://nvcr.io/nvidia/pytorch:24.01-py3"));
        assert_eq!(Image::of(b"docker://ann@host:5000#a@sha256:1"), remote("docker://host:5000/a@sha256:1"));
        assert_eq!(Image::of(b"--help"), remote("docker://--help"));
        assert_eq!(Image::of(b"images/a#b.sqsh"), Image::File("images/a#b.sqsh".into()));
    }

    #[test]
    fn a_path_adds_nothing_to_a_mount() {
        let argument = mount_argument("/a\",ro".as_ref(), "/b c".as_ref(), true);
        assert_eq!(argument, r#"type=bind,"src=/a"",ro","dst=/b c",ro"#);
    }
}
