// One self-contained page about a model: its interface, graph, cuts, findings, costs and errors.
#pragma once

#include <string>

#include "diagnose/survey.h"
#include "present/presenter.h"

namespace pippin {

std::string html_report(const Survey& survey, const Presenter& presenter);

}  // namespace pippin
