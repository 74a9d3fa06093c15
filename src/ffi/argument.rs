//! C arguments as Rust values. Each pointer is NULL or valid, as the header demands of the caller.

use std::ffi::{CStr, c_char, c_void};

use crate::error::fail;
use crate::limits::check_image;
use crate::{Error, ErrorKind, Result};

/// No options struct will ever be this long, so the size was not set.
const MAX_OPTIONS_BYTES: usize = 4096;

#[cold]
pub fn null(name: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("{name} is NULL"))
}

#[inline(always)]
pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: The pointer is NULL or valid.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// Sets an out-parameter to `initial`, which stands if the call fails.
pub unsafe fn output<'a, T>(pointer: *mut T, name: &str, initial: T) -> Result<&'a mut T> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: The pointer is valid, and what it points to is initialised here.
    unsafe {
        pointer.write(initial);
        Ok(&mut *pointer)
    }
}

pub unsafe fn optional_text<'a>(pointer: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: The pointer is valid, and the text ends in a zero byte.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str());
    text.transpose()
        .or_else(|cause| fail!(Invalid, "{name} is not UTF-8: {cause}"))
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: The pointer is NULL or valid.
    unsafe { optional_text(pointer, name) }?.ok_or_else(|| null(name))
}

/// NULL with a length of 0 is `None`.
#[inline(always)]
pub unsafe fn optional_bytes<'a>(
    pointer: *const c_void,
    length: usize,
    name: &str,
) -> Result<Option<&'a [u8]>> {
    if pointer.is_null() {
        return if length == 0 {
            Ok(None)
        } else {
            Err(null(name))
        };
    }
    check_image(length)?;
    // SAFETY: The pointer is valid for that length, which is within a slice's limit.
    Ok(Some(unsafe {
        std::slice::from_raw_parts(pointer.cast(), length)
    }))
}

#[inline(always)]
pub unsafe fn bytes<'a>(pointer: *const c_void, length: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: The pointer is NULL or valid.
    unsafe { optional_bytes(pointer, length, name) }?.ok_or_else(|| null(name))
}

/// Reads a struct that starts with its size, and for which all zeros are the defaults. An older
/// caller's is shorter. A newer caller's is longer, and may not use what this library lacks.
pub unsafe fn options<T>(pointer: *const T) -> Result<T> {
    // SAFETY: An options struct is integers and pointers, for which zeros are valid.
    let mut options: T = unsafe { std::mem::zeroed() };
    if pointer.is_null() {
        return Ok(options);
    }
    // SAFETY: The pointer is valid, and the struct starts with its size.
    let size = unsafe { pointer.cast::<usize>().read() };
    if !(size_of::<usize>()..=MAX_OPTIONS_BYTES).contains(&size) {
        fail!(
            Invalid,
            "the options' size is {size}: set it to the sizeof the struct"
        );
    }
    let known = size.min(size_of::<T>());
    // SAFETY: The caller's struct has `size` bytes, and both have `known`.
    let unknown = unsafe {
        pointer
            .cast::<u8>()
            .copy_to((&raw mut options).cast(), known);
        std::slice::from_raw_parts(pointer.cast::<u8>().add(known), size - known)
    };
    if unknown.iter().any(|byte| *byte != 0) {
        fail!(
            Invalid,
            "the options use a field that this version of tapline lacks"
        );
    }
    Ok(options)
}
