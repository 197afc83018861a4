# Without the parents' limits, an association shows only the QOS that it was itself given.
exec 2>&1
{
    sacctmgr -i add qos one,two
    sacctmgr -i add account top qos=one
    sacctmgr -i add account more parent=top qos+=two
    sacctmgr -i add account less parent=top qos-=one
} >/dev/null
await -- bash -c 'sacctmgr -nP show assoc format=account | grep -q less'
sacctmgr -nP show assoc account=top,more,less format=account,qos wopl | sort
