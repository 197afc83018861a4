# The reports by QOS, wckey and reservation have the usual titles and columns.
period=(start=2020-01-01 end=2020-02-01)
for report in AccountUtilizationByQOS UserUtilizationByWckey WCKeyUtilizationByUser; do
    show sreport cluster $report "${period[@]}"
done
show sreport job SizesByAccountAndWckey "${period[@]}"
show sreport job SizesByWckey "${period[@]}"
show sreport reservation Utilization "${period[@]}"
