mod supervision;
mod validation;
