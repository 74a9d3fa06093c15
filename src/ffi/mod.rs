//! The C ABI. The doc comments of the exports, after `manual.h`, are the header.

#![allow(unsafe_code, non_camel_case_types)]

mod argument;
mod doubt;
pub mod exit;
mod fdt;
mod guard;
mod journal;
mod log;
mod orders;
mod status;
mod typed;
mod writer;
