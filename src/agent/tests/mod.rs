mod classes;
mod leftovers;
mod plugins;
mod reload;
pub(super) mod rig;
mod supervision;
mod validation;
mod watch;
