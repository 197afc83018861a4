//! `UsePAM`: the limits that the site's PAM service `slurm` gives a user, as `pam_limits` does at a login.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use libloading::Library;

const SUCCESS: c_int = 0;
const CONVERSATION_ERROR: c_int = 19;
const ESTABLISH_CREDENTIALS: c_int = 0x2;
const SILENT: c_int = 0x8000;
/// Without it PAM falls back on the service `other`, which on many systems refuses everyone.
pub const SERVICE_FILE: &str = "/etc/pam.d/slurm";

#[repr(C)]
struct Conversation {
    answer: extern "C" fn(c_int, *mut c_void, *mut c_void, *mut c_void) -> c_int,
    data: *mut c_void,
}

extern "C" fn answer_nothing(_: c_int, _: *mut c_void, _: *mut c_void, _: *mut c_void) -> c_int {
    CONVERSATION_ERROR
}

type Start = unsafe extern "C" fn(*const c_char, *const c_char, *const Conversation, *mut *mut c_void) -> c_int;
type Step = unsafe extern "C" fn(*mut c_void, c_int) -> c_int;

/// For a fresh fork that is still root. The session is that process's, and lasts as long as it and its children do.
pub fn open_session(user: &str) -> Result<(), String> {
    if !nix::unistd::geteuid().is_root() || !std::path::Path::new(SERVICE_FILE).exists() {
        return Ok(());
    }
    let user = CString::new(user).map_err(|error| error.to_string())?;
    let conversation = Conversation { answer: answer_nothing, data: null_mut() };
    // SAFETY: the signatures are those of <security/pam_appl.h>, `pam_start` copies what it is given, and the library
    // is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(Library::new("libpam.so.0").map_err(|error| format!("UsePAM: {error}"))?));
        let check = |call: &str, code: c_int| match code {
            SUCCESS => Ok(()),
            code => Err(format!("UsePAM: {call} failed with code {code}; see {SERVICE_FILE}")),
        };
        let (start, mut handle) = (library.get::<Start>(b"pam_start").map_err(|error| error.to_string())?, null_mut());
        check("pam_start", start(c"slurm".as_ptr(), user.as_ptr(), &conversation, &mut handle))?;
        for (call, flags) in [("pam_setcred", ESTABLISH_CREDENTIALS), ("pam_open_session", 0)] {
            let step = library.get::<Step>(call.as_bytes()).map_err(|error| error.to_string())?;
            check(call, step(handle, flags | SILENT))?;
        }
    }
    Ok(())
}
