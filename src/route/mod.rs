//! The way from a source to its channels.

mod outlet;

pub(crate) use outlet::Outlet;
