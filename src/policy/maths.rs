//! The functions of the C maths library that Lua calls. With these in the binary, no command pays for loading that.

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
