//! Keeps a cgroup from opening devices. Version 2 does that only with an eBPF program, which is short enough to
//! write out here.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::errno::Errno;
use nix::sys::stat::{major, minor};

use crate::model::Name;

// From linux/bpf.h.
const PROG_LOAD: i32 = 5;
const PROG_ATTACH: i32 = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
const ALLOW_MULTI: u32 = 2;
const DEVICE_BLOCK: i32 = 1;
const DEVICE_CHAR: i32 = 2;
const LOAD_WORD: u8 = 0x61;
const AND_32: u8 = 0x54;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const MOVE: u8 = 0xb7;
const EXIT: u8 = 0x95;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

/// The leading fields of `bpf_attr` for each command. The kernel takes the rest as zeros.
#[repr(C)]
struct Load {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
}

#[repr(C)]
struct Attach {
    cgroup: u32,
    program: u32,
    kind: u32,
    flags: u32,
}

pub fn probe() -> io::Result<()> {
    load(&program(&[])).map(drop)
}

/// The filter lasts as long as the cgroup, and adds to those of the cgroups above it.
pub fn deny(cgroup: &File, files: &[Name]) -> io::Result<()> {
    let identify = |file: &Name| {
        let found = std::fs::metadata(file.as_str()).ok()?;
        let kind = found.file_type();
        let kind = if kind.is_char_device() {
            DEVICE_CHAR
        } else if kind.is_block_device() {
            DEVICE_BLOCK
        } else {
            return None;
        };
        Some([kind, major(found.rdev()) as i32, minor(found.rdev()) as i32])
    };
    let program = load(&program(&Vec::from_iter(files.iter().filter_map(identify))))?;
    let (cgroup, program) = (cgroup.as_raw_fd() as u32, program.as_raw_fd() as u32);
    let attach = Attach { cgroup, program, kind: ATTACH_CGROUP_DEVICE, flags: ALLOW_MULTI };
    // SAFETY: the kernel reads so many bytes of a live structure, which holds no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_bpf, PROG_ATTACH, &attach, size_of::<Attach>()) })?;
    Ok(())
}

/// Register 1 points to three words: the access and the kind of device, its major number and its minor number.
fn program(denied: &[[i32; 3]]) -> Vec<Instruction> {
    let step = |code, to: u8, from: u8, offset, value| {
        let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        Instruction { code, registers, offset, value }
    };
    let answer = |allowed| [step(MOVE, 0, 0, 0, allowed), step(EXIT, 0, 0, 0, 0)];
    let mut program = Vec::from([0, 1, 2].map(|word| step(LOAD_WORD, 2 + word, 1, 4 * i16::from(word), 0)));
    program.push(step(AND_32, 2, 0, 0, 0xffff));
    for device in denied {
        program.extend(
            [0, 1, 2].map(|word| step(SKIP_UNLESS_EQUAL, 2 + word, 0, 4 - i16::from(word), device[usize::from(word)])),
        );
        program.extend(answer(0));
    }
    program.extend(answer(1));
    program
}

fn load(program: &[Instruction]) -> io::Result<OwnedFd> {
    let load = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"MIT OR Apache-2.0".as_ptr() as u64,
    };
    // SAFETY: the kernel reads so many bytes of a live structure, and what its two pointers lead to outlives the call.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_bpf, PROG_LOAD, &load, size_of::<Load>()) })?;
    // SAFETY: the descriptor is new, and nothing else knows of it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}
