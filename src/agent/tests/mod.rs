mod leftovers;
mod reload;
pub(super) mod rig;
mod supervision;
mod validation;
mod watch;
