//! What each model API's events mean for a reply's outcome.
