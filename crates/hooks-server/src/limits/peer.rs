//! The client at the other end of a connection.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// A request extension that the connection loop adds, as an `Arc`.
#[derive(Debug)]
pub(crate) struct Peer {
    address: IpAddr,
    /// Whether a request on the connection had the admin token.
    is_admin: AtomicBool,
    /// The number of open connections for which `is_admin` is true.
    admin_count: Arc<AtomicUsize>,
}

#[cfg(feature = "api")]
impl Peer {
    pub(crate) fn new(address: IpAddr, admin_count: Arc<AtomicUsize>) -> Self {
        Self { address, is_admin: AtomicBool::new(false), admin_count }
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.is_admin.load(Relaxed)
    }

    pub(crate) fn count_admin_connections(&self) -> usize {
        self.admin_count.load(Relaxed)
    }
}

impl Peer {
    /// Returns the address, or for IPv6 its /64 network, all of which one client may control.
    pub(super) fn get_network(&self) -> IpAddr {
        match self.address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }

    pub(super) fn mark_as_admin(&self) {
        if !self.is_admin.swap(true, Relaxed) {
            self.admin_count.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if *self.is_admin.get_mut() {
            self.admin_count.fetch_sub(1, Relaxed);
        }
    }
}
