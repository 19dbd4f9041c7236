mod leftovers;
mod reload;
mod rig;
mod supervision;
mod validation;
mod watch;
