; What the setup and the uninstaller share.
;
; The including script defines UN, which is "un." in the uninstaller and empty in the setup, because
; NSIS wants that before the name of each of an uninstaller's functions.
;
; A function may change $0 to $9, so nothing is kept in them across a call.

Target x86-unicode
RequestExecutionLevel user
ManifestDPIAware true
BrandingText " "
; Otherwise a silent setup would skip a file that it cannot write, and still report success.
AllowSkipFiles off
SetDateSave off
; A variable that does not exist is an error, and a missing copyright is not worth a warning.
!pragma warning error 6000
!pragma warning disable 9100

Var Author
Var Description
; The file name of the program that stands for the app, in the list of apps and for the GPU pack.
Var MainProgram

; This file is written for each app. See script.py.
!include app.nsh

!include FileFunc.nsh
!include LogicLib.nsh
!include MUI2.nsh
!include WinMessages.nsh

; The suffix keeps the key apart from that of a namesake which another tool has installed.
!define APPS_KEY "Software\Microsoft\Windows\CurrentVersion\Uninstall\${ID}_ortbundle"

; The exit statuses are Windows' own error numbers.
!define ERROR_ACCESS_DENIED 5
!define ERROR_SHARING_VIOLATION 32
!define ERROR_FILE_EXISTS 80
!define ERROR_INVALID_PARAMETER 87
!define ERROR_FILENAME_EXCED_RANGE 206
!define ERROR_ELEVATION_REQUIRED 740
!define ERROR_INSTALL_ALREADY_RUNNING 1618
!define ERROR_INSTALL_PLATFORM_UNSUPPORTED 1633

; 1 if the app is for all users, and 0 if it is for this user.
Var AllUsers
; The folder in which the app is registered for those users. Empty if it is not installed.
Var Installed
; 1 if that installation has put its folder on PATH.
Var WasOnPath

; The arguments of the functions below: a folder of the app, and the path of a file list.
Var Folder
Var ListPath
; The open file list, and the line that was read last.
Var List
Var Kind
Var Entry
; The file that is in the way, and how often a silent run has waited for it.
Var Blocked
Var Waits

!include path.nsh

; In the leave function of a page, this stays on the page. Anywhere else it ends the run.
!macro Fail STATUS MESSAGE
  MessageBox MB_OK|MB_ICONSTOP "${MESSAGE}" /SD IDOK
  SetErrorLevel ${STATUS}
  Abort
!macroend

; Set RESULT to 1 if the command line has the switch, and otherwise leave it as it is.
!macro ReadSwitch NAME RESULT
  ${GetParameters} $0
  ClearErrors
  ${GetOptions} $0 "${NAME}" $1
  ${IfNot} ${Errors}
    StrCpy ${RESULT} 1
  ${EndIf}
!macroend

; Set $0 to 0 unless this process has an administrator's rights now.
!macro ReadIsAdmin
  System::Call 'shell32::IsUserAnAdmin() i .r0'
!macroend

; Make SHCTX and $SMPROGRAMS follow $AllUsers, and read what is installed for those users.
Function ${UN}ReadInstallation
  SetRegView 64
  ${If} $AllUsers = 1
    SetShellVarContext all
  ${Else}
    SetShellVarContext current
  ${EndIf}
  ReadRegStr $Installed SHCTX "${APPS_KEY}" InstallLocation
  ReadRegDWORD $WasOnPath SHCTX "${APPS_KEY}" AddedToPath
FunctionEnd

; Folders are compared as text, so each must have one spelling. A script's "%~dp0\app" has a
; doubled backslash, and %TEMP% may have a short name. Only a folder that exists has a long name.
Function ${UN}NormaliseFolder
  StrCpy $0 0
  StrCpy $1 $INSTDIR
  System::Call 'kernel32::GetFullPathNameW(w r1, i ${NSIS_MAX_STRLEN}, w .r2, p 0) i .r0'
  ${If} $0 > 0
    StrCpy $INSTDIR $2
  ${EndIf}
  StrCpy $1 $INSTDIR
  System::Call 'kernel32::GetLongPathNameW(w r1, w .r2, i ${NSIS_MAX_STRLEN}) i .r0'
  ${If} $0 > 0
    StrCpy $INSTDIR $2
  ${EndIf}
FunctionEnd

; Keep any other setup or uninstaller of this app from running until this process has ended.
Function ${UN}Lock
  !define ERROR_ALREADY_EXISTS 183
  System::Call 'kernel32::CreateMutexW(p 0, i 0, w "ortbundle-setup-${ID}") p .r0 ?e'
  Pop $0
  ${If} $0 = ${ERROR_ALREADY_EXISTS}
    !insertmacro Fail ${ERROR_INSTALL_ALREADY_RUNNING} \
      "Another setup of $(^Name) is running. Close it, and try again."
  ${EndIf}
FunctionEnd

; A file list has a line for each thing that a setup has made: a letter, a space and a path. The
; letters are P for a program, F for any other file, D for a folder and S for a shortcut, and the
; lines come in that order. Later setups read the lists of earlier ones, so this must not change.
;
; Read the next line into $Kind and $Entry. At the end, or if there is no list, $Kind is empty.
Function ${UN}ReadEntry
  FileReadUTF16LE $List $Entry
  StrCpy $Kind ""
  ; If the disk was full, the last line may be cut short, and would then name another file.
  StrCpy $0 $Entry "" -2
  ${If} $0 S== "$\r$\n"
    StrCpy $Kind $Entry 1
    StrCpy $Entry $Entry -2 2
  ${EndIf}
FunctionEnd

; Return once it is worth looking at $Blocked again, or else end the run.
Function ${UN}WaitForBlockedFile
  ; An app that updates itself starts the setup silently, and needs a moment to exit.
  ${If} ${Silent}
  ${AndIf} $Waits < 20
    IntOp $Waits $Waits + 1
    Sleep 500
    Return
  ${EndIf}
  MessageBox MB_RETRYCANCEL|MB_ICONEXCLAMATION \
    "Close $(^Name), and then choose Retry. This file is in use:$\n$\n$Blocked" \
    /SD IDCANCEL IDRETRY retry
  SetErrorLevel ${ERROR_SHARING_VIOLATION}
  Abort
  retry:
FunctionEnd

; Wait until no program of the list runs from $Folder.
;
; Windows lets nobody write to a running program. Unlike a search for processes by name, this finds
; a portable app's python.exe and no other, and it finds the processes of other users too.
Function ${UN}WaitUntilClosed
  !define GENERIC_WRITE 0x40000000
  !define SHARE_EVERYTHING 7
  !define OPEN_EXISTING 3
  ${Do}
    StrCpy $Blocked ""
    FileOpen $List $ListPath r
    Call ${UN}ReadEntry
    ${DoWhile} $Kind == "P"
      StrCpy $1 "$Folder\$Entry"
      System::Call 'kernel32::CreateFileW(w r1, i ${GENERIC_WRITE}, i ${SHARE_EVERYTHING}, \
        p 0, i ${OPEN_EXISTING}, i 0, p 0) p .r2 ?e'
      Pop $3
      ${If} $2 <> -1
        System::Call 'kernel32::CloseHandle(p r2)'
      ${ElseIf} $3 = ${ERROR_SHARING_VIOLATION}
        StrCpy $Blocked $1
      ${EndIf}
      Call ${UN}ReadEntry
    ${Loop}
    FileClose $List
    ${If} $Blocked == ""
      Return
    ${EndIf}
    Call ${UN}WaitForBlockedFile
  ${Loop}
FunctionEnd

; Delete from $Folder what the list names. A folder that holds anything else stays.
Function ${UN}RemoveListed
  ${Do}
    StrCpy $Blocked ""
    FileOpen $List $ListPath r
    Call ${UN}ReadEntry
    ${DoWhile} $Kind != ""
      ${If} $Kind == "P"
      ${OrIf} $Kind == "F"
        ClearErrors
        Delete "$Folder\$Entry"
        ${If} ${Errors}
          StrCpy $Blocked "$Folder\$Entry"
        ${EndIf}
      ${ElseIf} $Kind == "D"
        RMDir "$Folder\$Entry"
      ${ElseIf} $Kind == "S"
      ${AndIf} $Folder == $Installed
        Delete "$SMPROGRAMS\$Entry"
      ${EndIf}
      Call ${UN}ReadEntry
    ${Loop}
    FileClose $List
    ${If} $Blocked == ""
      Return
    ${EndIf}
    Call ${UN}WaitForBlockedFile
  ${Loop}
FunctionEnd

!ifdef PACK_MEGABYTES
  ; Run the app's own command for its GPU pack, and set $0 to 0 if that succeeds.
  !macro RunPackCommand ACTION
    ; A pack beside the program serves every user. The administrator's own would serve nobody else.
    ${If} $AllUsers = 1
      StrCpy $1 "$INSTDIR\${PACK_PLACE}"
      System::Call 'kernel32::SetEnvironmentVariableW(w "${PACK_VARIABLE}", w r1)'
    ${EndIf}
    ; This stays as it is if the program cannot be started.
    StrCpy $0 1
    ExecWait '"$INSTDIR\$MainProgram" ${PACK_FLAG} ${ACTION}' $0
  !macroend
!endif
