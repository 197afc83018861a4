//! The process in which libpmix runs. Its callbacks write to the runner, and the main thread reads the answers.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use nix::sys::signal::SigSet;

use super::FromServer;
use super::library::{self, Callbacks, Library, OnData, Opaque, Proc, Status, Value};
use crate::model::{Bytes, IndexSet};
use crate::node::step::context::StepContext;
use crate::protocol::frame;
use crate::protocol::step::{Launch, Pmix, PmixWorld};

/// The library's callbacks take no argument of ours.
static SERVER: OnceLock<Server> = OnceLock::new();

static CALLBACKS: Callbacks = Callbacks { connected, finalized, abort, fence, direct_modex, others: [0; 64] };

struct Server {
    runner: Mutex<UnixStream>,
    all: IndexSet,
    /// The oldest first.
    waiting: Mutex<Vec<(Awaited, Continuation)>>,
}

#[derive(PartialEq)]
enum Awaited {
    Fence(IndexSet),
    /// The ticket is the rank that was asked about.
    Answer(u32),
}

/// A callback of the library's, and its argument.
struct Continuation(OnData, usize);

pub fn main(mut runner: UnixStream, context: &StepContext, launch: &Launch, world: &PmixWorld, directory: &Path) -> u8 {
    // Signals to the step are for its tasks.
    let _ = (SigSet::all().thread_block(), nix::sys::prctl::set_name(c"rota-pmix"));
    let (Ok(writer), Ok(namespace)) = (runner.try_clone(), CString::new(world.namespace.as_str())) else { return 1 };
    let all = world.nodes.iter().flat_map(|(_, ranks)| ranks.iter()).collect();
    let server = SERVER.get_or_init(|| Server { runner: Mutex::new(writer), all, waiting: Mutex::default() });
    let started = Library::load().and_then(|library| {
        let variables = start(&library, context, launch, (world, &namespace), directory)?;
        Ok((library, variables))
    });
    let library = match started {
        Ok((library, variables)) => {
            server.tell(&FromServer::Started(Ok(variables)));
            library
        }
        Err(cause) => {
            server.tell(&FromServer::Started(Err(cause)));
            return 1;
        }
    };
    while let Ok(message) = frame::read_body(&mut runner).and_then(|body| frame::unpack(&body)) {
        match message {
            Pmix::Fence { ranks, data } => server.resume(&Awaited::Fence(ranks), Some(data)),
            Pmix::Answer { ticket, data, .. } => server.resume(&Awaited::Answer(ticket), data),
            Pmix::Ask { rank, ticket, asker } => {
                let note = Box::into_raw(Box::new((ticket, asker)));
                if library.look_up(&Proc::new(&namespace, rank), found, note as usize).is_err() {
                    server.tell(&FromServer::Relayed(Pmix::Answer { ticket, asker, data: None }));
                }
            }
        }
    }
    0
}

fn start(
    library: &Library,
    context: &StepContext,
    launch: &Launch,
    (world, namespace): (&PmixWorld, &CStr),
    directory: &Path,
) -> Result<Vec<Vec<Bytes>>, String> {
    let path = || Value::Text(directory.as_os_str().as_bytes().to_vec());
    let host = || Value::Text(context.host.node.name.as_bytes().to_vec());
    library
        .start(&CALLBACKS, &[(c"pmix.srvr.tmpdir", path()), (c"pmix.sys.tmpdir", path()), (c"pmix.hname", host())])?;
    let mut facts = describe(world, &launch.ranks);
    facts.extend([(c"pmix.tmpdir", path()), (c"pmix.nsdir", path()), (c"pmix.tdir.rmclean", Value::Flag(true))]);
    library.add_namespace(namespace, launch.ranks.len(), &facts)?;
    let variables =
        |&rank: &u32| Ok(library.add_task(&Proc::new(namespace, rank))?.into_iter().map(Bytes::from).collect());
    launch.ranks.iter().map(variables).collect()
}

/// What the PMIx standard has a host tell of a job, under the standard's keys.
fn describe(world: &PmixWorld, own: &[u32]) -> Vec<(&'static CStr, Value)> {
    let list = |ranks: &mut dyn Iterator<Item = u32>| Vec::from_iter(ranks.map(|rank| rank.to_string())).join(",");
    let text = |text: String| Value::Text(text.into_bytes());
    let size = world.nodes.iter().map(|(_, ranks)| ranks.len() as u32).sum();
    let names = Vec::from_iter(world.nodes.iter().map(|(name, _)| name.as_str())).join(",");
    let ranks = Vec::from_iter(world.nodes.iter().map(|(_, ranks)| list(&mut ranks.iter()))).join(";");
    let mut facts = vec![
        (c"pmix.jobid", text(world.namespace.clone())),
        (c"pmix.univ.size", Value::Count(size)),
        (c"pmix.job.size", Value::Count(size)),
        (c"pmix.max.size", Value::Count(size)),
        (c"pmix.job.napps", Value::Count(1)),
        (c"pmix.num.nodes", Value::Count(world.nodes.len() as u32)),
        (c"pmix.local.size", Value::Count(own.len() as u32)),
        (c"pmix.node.size", Value::Count(own.len() as u32)),
        (c"pmix.lldr", Value::Rank(own.first().copied().unwrap_or(0))),
        (c"pmix.lpeers", text(list(&mut own.iter().copied()))),
        (c"pmix.nmap", text(names)),
        (c"pmix.pmap", text(ranks)),
    ];
    for (node, (name, ranks)) in (0..).zip(&world.nodes) {
        let task = |(position, rank): (usize, u32)| {
            vec![
                (c"pmix.rank", Value::Rank(rank)),
                (c"pmix.grank", Value::Rank(rank)),
                (c"pmix.apprank", Value::Rank(rank)),
                (c"pmix.appnum", Value::Count(0)),
                (c"pmix.lrank", Value::Short(position as u16)),
                (c"pmix.nrank", Value::Short(position as u16)),
                (c"pmix.nodeid", Value::Count(node)),
                (c"pmix.hname", text(name.to_string())),
            ]
        };
        facts.extend(ranks.iter().enumerate().map(|each| (c"pmix.pdata", Value::List(task(each)))));
    }
    facts
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    /// If the runner has gone, the main thread finds that out.
    fn tell(&self, message: &FromServer) {
        let _ = frame::write(&mut *lock(&self.runner), message);
    }

    fn ask(&self, message: Pmix, awaited: Awaited, continuation: Continuation) -> Status {
        lock(&self.waiting).push((awaited, continuation));
        self.tell(&FromServer::Relayed(message));
        library::SUCCESS
    }

    fn resume(&self, awaited: &Awaited, data: Option<Bytes>) {
        let oldest = lock(&self.waiting).extract_if(.., |(each, _)| each == awaited).next();
        let Some((_, Continuation(callback, argument))) = oldest else { return };
        let status = if data.is_some() { library::SUCCESS } else { library::NOT_FOUND };
        let data = Box::new(data.unwrap_or_default().into_vec());
        let (start, length) = (if data.is_empty() { std::ptr::null() } else { data.as_ptr() }, data.len());
        // SAFETY: the library gave this callback for one call with this argument, and the data lasts until `release`.
        unsafe { callback(status, start, length, argument as Opaque, Some(release), Box::into_raw(data).cast()) }
    }
}

fn notify(message: &FromServer) -> Status {
    SERVER.get().inspect(|server| server.tell(message)).map_or(library::NOT_SUPPORTED, |_| library::SUCCEEDED)
}

/// # Safety
///
/// `start` is null, or points to `length` items.
unsafe fn items<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

unsafe extern "C" fn release(data: Opaque) {
    // SAFETY: `resume` made it, and the library releases it once.
    drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
}

unsafe extern "C" fn connected(task: *const Proc, _: Opaque, _: Opaque, _: Opaque) -> Status {
    // SAFETY: the library passes a valid task.
    notify(&FromServer::Connected(unsafe { (*task).rank }))
}

unsafe extern "C" fn finalized(task: *const Proc, _: Opaque, _: Opaque, _: Opaque) -> Status {
    // SAFETY: the library passes a valid task.
    notify(&FromServer::Finalized(unsafe { (*task).rank }))
}

unsafe extern "C" fn abort(
    task: *const Proc,
    _: Opaque,
    status: c_int,
    text: *const c_char,
    _: Opaque,
    _: usize,
    _: Opaque,
    _: Opaque,
) -> Status {
    // SAFETY: the library passes a valid task, and a C string or null.
    let (rank, text) = unsafe { ((*task).rank, if text.is_null() { c"" } else { CStr::from_ptr(text) }) };
    notify(&FromServer::Aborted(rank, status, text.to_string_lossy().into()))
}

unsafe extern "C" fn fence(
    tasks: *const Proc,
    count: usize,
    _: Opaque,
    _: usize,
    data: *const u8,
    length: usize,
    then: OnData,
    argument: Opaque,
) -> Status {
    let Some(server) = SERVER.get() else { return library::NOT_SUPPORTED };
    // SAFETY: the library passes each array with its length.
    let (tasks, data) = unsafe { (items(tasks, count), items(data, length)) };
    let is_of_all = tasks.is_empty() || tasks.iter().any(|task| task.rank >= library::FIRST_SPECIAL_RANK);
    let ranks: IndexSet = if is_of_all { server.all.clone() } else { tasks.iter().map(|task| task.rank).collect() };
    let message = Pmix::Fence { ranks: ranks.clone(), data: data.to_vec().into() };
    server.ask(message, Awaited::Fence(ranks), Continuation(then, argument as usize))
}

unsafe extern "C" fn direct_modex(task: *const Proc, _: Opaque, _: usize, then: OnData, argument: Opaque) -> Status {
    let Some(server) = SERVER.get() else { return library::NOT_SUPPORTED };
    // SAFETY: the library passes a valid task.
    let rank = unsafe { (*task).rank };
    server.ask(Pmix::Ask { rank, ticket: rank, asker: 0 }, Awaited::Answer(rank), Continuation(then, argument as usize))
}

unsafe extern "C" fn found(status: Status, data: *const u8, length: usize, note: Opaque) {
    // SAFETY: `main` made the note for this one call, and the library passes the data with its length.
    let ((ticket, asker), data) = unsafe { (*Box::from_raw(note.cast::<(u32, u32)>()), items(data, length)) };
    notify(&FromServer::Relayed(Pmix::Answer {
        ticket,
        asker,
        data: (status == library::SUCCESS).then(|| data.to_vec().into()),
    }));
}
