//! The part of libpmix that a host needs, as `pmix_server.h` of version 4 and later declares it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

pub const NAMES: [&str; 2] = ["libpmix.so.2", "libpmix.so"];
const MISSING: &str =
    "PMIx needs libpmix 4 or later on the node: install libpmix2 (Debian, Ubuntu) or pmix (Red Hat, SUSE)";

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const NOT_FOUND: Status = -46;
pub const NOT_SUPPORTED: Status = -47;
/// Done, and no callback follows.
pub const SUCCEEDED: Status = -157;
/// This and those above it stand for no single rank.
pub const FIRST_SPECIAL_RANK: u32 = u32::MAX - 50;

#[repr(C)]
pub struct Proc {
    namespace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
struct DataArray {
    kind: u16,
    size: usize,
    items: *mut c_void,
}

pub type Opaque = *mut c_void;
pub type OnRelease = unsafe extern "C" fn(Opaque);
pub type OnData = unsafe extern "C" fn(Status, *const u8, usize, Opaque, Option<OnRelease>, Opaque);
pub type OnLookup = unsafe extern "C" fn(Status, *const u8, usize, Opaque);

/// `pmix_server_module_t`. The library does without what is null.
#[repr(C)]
pub struct Callbacks {
    pub connected: unsafe extern "C" fn(*const Proc, Opaque, Opaque, Opaque) -> Status,
    pub finalized: unsafe extern "C" fn(*const Proc, Opaque, Opaque, Opaque) -> Status,
    pub abort: unsafe extern "C" fn(*const Proc, Opaque, c_int, *const c_char, Opaque, usize, Opaque, Opaque) -> Status,
    pub fence: unsafe extern "C" fn(*const Proc, usize, Opaque, usize, *const u8, usize, OnData, Opaque) -> Status,
    pub direct_modex: unsafe extern "C" fn(*const Proc, Opaque, usize, OnData, Opaque) -> Status,
    /// More than any version has.
    pub others: [usize; 64],
}

pub enum Value {
    Text(Vec<u8>),
    Flag(bool),
    Short(u16),
    Count(u32),
    Rank(u32),
    List(Vec<(&'static CStr, Self)>),
}

/// It is never unloaded, and what it allocates lasts as long as the process.
pub struct Library(&'static libloading::Library);

/// Calls the function of that name, which has to have that signature.
macro_rules! call {
    ($library:expr, $name:literal, fn($($parameter:ty),*) -> $result:ty, $($argument:expr),*) => {
        ($library.0.get::<unsafe extern "C" fn($($parameter),*) -> $result>(concat!($name, "\0").as_bytes()).map_err(|_| MISSING)?)($($argument),*)
    };
}

impl Proc {
    pub fn new(namespace: &CStr, rank: u32) -> Self {
        let (mut own, name) = (Self { namespace: [0; 256], rank }, namespace.to_bytes());
        let length = name.len().min(255);
        own.namespace[..length].copy_from_slice(&name[..length]);
        own
    }
}

fn checked(what: &str, status: Status) -> Result<(), String> {
    if matches!(status, SUCCESS | SUCCEEDED) { Ok(()) } else { Err(format!("libpmix cannot {what}: error {status}")) }
}

impl Library {
    pub fn load() -> Result<Self, String> {
        let open = |name| {
            // SAFETY: it is the system's library, and this process has no rights but those of the job's owner. Its own
            // plugins look for its symbols.
            unsafe { libloading::os::unix::Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_GLOBAL) }.ok()
        };
        Ok(Self(Box::leak(Box::new(NAMES.into_iter().find_map(open).ok_or(MISSING)?.into()))))
    }

    /// An array of `pmix_info_t`, whose layout stays the library's own affair.
    fn array(&self, entries: &[(&CStr, Value)]) -> Result<DataArray, String> {
        let mut array = DataArray { kind: 0, size: 0, items: null_mut() };
        // SAFETY: the signatures are the header's, each pointer is to a value of the type whose number goes with it,
        // and the library copies what it is given.
        unsafe {
            let list = call!(self, "PMIx_Info_list_start", fn() -> Opaque,);
            for (key, value) in entries {
                let (text, nested);
                let (pointer, kind): (*const c_void, u16) = match value {
                    Value::Flag(flag) => (std::ptr::from_ref(flag).cast(), 1),
                    Value::Text(bytes) => {
                        text = CString::new(bytes.as_slice()).map_err(|error| error.to_string())?;
                        (text.as_ptr().cast(), 3)
                    }
                    Value::Short(number) => (std::ptr::from_ref(number).cast(), 13),
                    Value::Count(number) => (std::ptr::from_ref(number).cast(), 14),
                    Value::List(entries) => {
                        nested = self.array(entries)?;
                        ((&raw const nested).cast(), 39)
                    }
                    Value::Rank(rank) => (std::ptr::from_ref(rank).cast(), 40),
                };
                let status = call!(
                    self,
                    "PMIx_Info_list_add",
                    fn(Opaque, *const c_char, *const c_void, u16) -> Status,
                    list,
                    key.as_ptr(),
                    pointer,
                    kind
                );
                checked("take a value", status)?;
            }
            let status =
                call!(self, "PMIx_Info_list_convert", fn(Opaque, *mut DataArray) -> Status, list, &raw mut array);
            call!(self, "PMIx_Info_list_release", fn(Opaque) -> (), list);
            checked("make a list", status).map(|()| array)
        }
    }

    pub fn start(&self, callbacks: &'static Callbacks, settings: &[(&CStr, Value)]) -> Result<(), String> {
        let array = self.array(settings)?;
        // SAFETY: the header's signature, with an array that the library has made.
        let status = unsafe {
            call!(
                self,
                "PMIx_server_init",
                fn(*const Callbacks, Opaque, usize) -> Status,
                callbacks,
                array.items,
                array.size
            )
        };
        checked("start its server", status)
    }

    pub fn add_namespace(&self, name: &CStr, local_tasks: usize, facts: &[(&CStr, Value)]) -> Result<(), String> {
        let (array, own) = (self.array(facts)?, Proc::new(name, 0));
        // SAFETY: as above. Without a callback the call blocks until it is done.
        let status = unsafe {
            call!(
                self,
                "PMIx_server_register_nspace",
                fn(*const u8, c_int, Opaque, usize, Opaque, Opaque) -> Status,
                own.namespace.as_ptr(),
                local_tasks as c_int,
                array.items,
                array.size,
                null_mut(),
                null_mut()
            )
        };
        checked("take the step", status)
    }

    /// Returns the variables by which the task finds the server.
    pub fn add_task(&self, task: &Proc) -> Result<Vec<Vec<u8>>, String> {
        let (uid, gid) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
        let mut variables: *mut *const c_char = null_mut();
        // SAFETY: as above. The library leaves in `variables` a list of C strings that ends in a null.
        unsafe {
            let status = call!(
                self,
                "PMIx_server_register_client",
                fn(*const Proc, u32, u32, Opaque, Opaque, Opaque) -> Status,
                task,
                uid,
                gid,
                null_mut(),
                null_mut(),
                null_mut()
            );
            checked("take a task", status)?;
            let status = call!(
                self,
                "PMIx_server_setup_fork",
                fn(*const Proc, *mut *mut *const c_char) -> Status,
                task,
                &raw mut variables
            );
            checked("prepare a task", status)?;
            let all = (0..).map_while(|at| variables.as_ref().map(|_| *variables.add(at)).filter(|it| !it.is_null()));
            Ok(all.map(|variable| CStr::from_ptr(variable).to_bytes().to_vec()).collect())
        }
    }

    /// Has `found` called with what the task has published, once it has, and with `note`.
    pub fn look_up(&self, task: &Proc, found: OnLookup, note: usize) -> Result<(), String> {
        // SAFETY: the header's signature. `note` is only handed back.
        let status = unsafe {
            call!(
                self,
                "PMIx_server_dmodex_request",
                fn(*const Proc, OnLookup, Opaque) -> Status,
                task,
                found,
                note as Opaque
            )
        };
        checked("look a task up", status)
    }
}
