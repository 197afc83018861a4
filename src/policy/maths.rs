//! The functions of the C maths library that Lua calls. With these in the binary, no command pays for loading that.

use std::mem::MaybeUninit;

macro_rules! from_libm {
    ($($name:ident($($argument:ident),+)),*) => {$(
        // SAFETY: each has the signature and the meaning of the C function whose place it takes.
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: f64),+) -> f64 {
            libm::$name($($argument),+)
        }
    )*};
}

from_libm!(
    acos(x),
    asin(x),
    atan2(y, x),
    cos(x),
    cosh(x),
    exp(x),
    log(x),
    log10(x),
    log2(x),
    pow(x, y),
    sin(x),
    sinh(x),
    tan(x),
    tanh(x)
);

// SAFETY: as above.
#[unsafe(no_mangle)]
extern "C" fn ldexp(x: f64, exponent: i32) -> f64 {
    libm::ldexp(x, exponent)
}

// SAFETY: as above. C's callers have to pass a pointer that is valid.
#[unsafe(no_mangle)]
extern "C" fn frexp(x: f64, exponent: &mut MaybeUninit<i32>) -> f64 {
    let (fraction, power) = libm::frexp(x);
    exponent.write(power);
    fraction
}
