//! The portal, through its router and in a browser.

#![allow(clippy::unwrap_used)]

mod access;
mod browser;
mod credentials;
mod embedded;
mod fixture;
mod limits;
mod markup;
mod pages;
mod parity;
mod snippets;
